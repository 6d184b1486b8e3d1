"""Text for people: tables that fit the terminal, in colour where there is one."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click

from imgbuild.findings import Finding

_COLOURS = {"ok": "green", "pass": "green", "warning": "yellow", "not-run": "yellow"}
_COLOURS |= {"error": "red", "fail": "red"}
_WIDEST_COLUMN = 30
_NARROWEST_TEXT = 40


def table(rows: Sequence[Sequence[str]]) -> str:
    """Columns, of which the last wraps. A row with a long cell goes on in the next line."""
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST_COLUMN), default=0)
        for column in list(zip(*rows, strict=True))[:-1]
    ]
    indent = sum(width + 2 for width in widths)
    lines = []
    for *cells, last in rows:
        start = "".join(
            _colour(cell) + " " * (max(width - len(cell), 0) + 2)
            for cell, width in zip(cells, widths, strict=True)
        )
        rest = _wrap(last, indent)
        if len(click.unstyle(start)) > indent:
            rest.insert(0, "")
        lines += [
            f"{start}{rest[0]}".rstrip(),
            *(f"{' ' * indent}{line}".rstrip() for line in rest[1:]),
        ]
    return "\n".join(lines)


def findings(found: Iterable[Finding]) -> str:
    rows = [
        (f.level, f.subject, f"{f.detail}\n-> {f.advice}" if f.advice else f.detail) for f in found
    ]
    return table(rows)


def error(message: str, advice: str) -> str:
    return f"{_colour('error')}: {message}" + (f"\n-> {advice}" if advice else "")


def listing(title: str, lines: Sequence[str], most: int = 20) -> list[str]:
    """A title and its indented lines, or nothing if there are none."""
    rest = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return [title, *(f"  {line}" for line in [*lines[:most], *rest])] if lines else []


def _colour(word: str) -> str:
    return click.style(word, fg=_COLOURS[word]) if word in _COLOURS else word


def _wrap(text: str, indent: int) -> list[str]:
    """Only for a terminal, so that a log can be searched. Indented quotations stay."""
    if not sys.stdout.isatty():
        return text.split("\n")
    width = max(shutil.get_terminal_size().columns - indent, _NARROWEST_TEXT)
    return [
        piece
        for line in text.split("\n")
        for piece in (
            [line]
            if line.startswith(" ")
            else textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False) or [""]
        )
    ]
