"""Reads which header names a file spells.

Conditions are not evaluated, so there are too many names rather than too few. The patterns here
are compiled on first use, since most compiles find every header in the stage's table.
"""

import os
import re
from pathlib import Path

Names = tuple[str, str, str, bool]
"""The names in `#include <NAME>` or `#include "NAME"`, those in the second form alone, all else
that could be a name, and whether there is an `#include MACRO`. Each list is a string with a name
on each line, which is much quicker to load than a list of strings."""

_DIRECTIVE = rb"\n([^A-Za-z0-9/*\n]*(?:#|%:).*)"
_DIRECTIVE_AFTER_COMMENT = rb"\*/[ \t]*(?:#|%:).*"
_PLAIN_INCLUDE = (
    r'(?m)^[ \t]*#[ \t]*(?:include|include_next|import)[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>).*'
)
_ANY_INCLUDE = r"(?:#|%:|\*/)[ \t]*(?:include|import)"
_ASSEMBLER_READS_A_FILE = rb'\.inc(?:bin|lude[ \t]*\\?")'
_TESTS_FOR_A_COMPUTED_NAME = r"__has_include(?:_next)?[ \t]*\([ \t]*\w+[ \t]*\("


def read_names(path: str) -> Names | None:
    """Return the names in a file, or None if its text does not show all that it depends on."""
    content = b"\n" + Path(path).read_bytes().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    content = re.sub(rb"\\[ \t]*\n", b"", content)
    if b"__TIMESTAMP__" in content or re.search(_ASSEMBLER_READS_A_FILE, content):
        return None
    lines = re.findall(_DIRECTIVE, content) + re.findall(_DIRECTIVE_AFTER_COMMENT, content)
    if b"__has_include" in content:
        lines += [line for line in content.split(b"\n") if b"__has_include" in line]
    directives = os.fsdecode(b"\n".join(lines))

    includes = re.findall(_PLAIN_INCLUDE, directives)
    others = re.sub(_PLAIN_INCLUDE, "", directives)
    if re.search(_TESTS_FOR_A_COMPUTED_NAME, others):
        return None
    return (
        "\n".join(quoted or bracketed for quoted, bracketed in includes),
        "\n".join(quoted for quoted, _ in includes if quoted),
        "\n".join(possible_names(others)),
        bool(re.search(_ANY_INCLUDE, others)),
    )


def possible_names(text: str) -> set[str]:
    """Return all that a macro could make a header name: text in quotes or <>, and bare paths."""
    # The closing quote may also open a name, since an earlier quote may have stood alone.
    names = {*re.findall(r'"([^"\n]+)(?=")', text), *re.findall(r'<([^<>"\n]+)>', text)}
    for chunk in set(text.split()):
        if "." in chunk or "/" in chunk:
            words = re.findall(r"[A-Za-z0-9_./+-]+", chunk)
            names.update(word for word in words if re.search(r"[A-Za-z0-9_][./][A-Za-z]", word))
    # Other absolute paths are mostly devices and data, which may be large or change often.
    header_suffixes = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".def")
    return {name for name in names if name[0] != "/" or name.endswith(header_suffixes)}
