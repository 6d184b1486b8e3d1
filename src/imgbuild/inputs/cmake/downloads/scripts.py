"""Downloads in the tree's shell and Python scripts.

Only those whose failure is ignored count, since the others stop the build by themselves.
"""

import posixpath
import re
from collections.abc import Iterator

from imgbuild.inputs.cmake.downloads import python, shell
from imgbuild.inputs.cmake.downloads.download import IGNORED, ROOT, Download, Supplied
from imgbuild.inputs.cmake.reader.assignments import Read

# Commands that name a script without running it.
_NOT_RUN = re.compile(r"(?<![\w-])(cp|mv|rm|ln|install|chmod|sed|cat|copy\w*) [^;&|\n]*")


def named_in(command: str, folder: str, read: Read) -> dict[str, str]:
    """Return the text of each script that a command names, by its path."""
    words = re.findall(r"[\w./-]+\.(?:sh|bash|py)\b", _NOT_RUN.sub("", command))
    paths = (posixpath.normpath(posixpath.join(folder, word)) for word in words)
    return {path.removeprefix(f"{ROOT}/"): text for path in paths if (text := read(path))}


def downloads(scripts: dict[str, str], folder: str, supplied: Supplied) -> Iterator[Download]:
    """Yield the downloads of some scripts whose failure is ignored."""
    for path, text in scripts.items():
        if path.endswith(".py"):
            yield from python.swallowed(text, path, folder, supplied)
            continue
        strict = bool(re.match(r"#!.* -\w*e", text))
        for call in shell.calls(text, folder, supplied, strict=strict):
            if call.is_swallowed and not call.is_needless:
                # An indented line is in a branch or a function, which may not run.
                description = f"'{call.program}' {IGNORED}"
                yield Download(f"{path}:{call.line}", description, call.path, not call.is_indented)
