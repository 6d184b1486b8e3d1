"""Downloads in shell commands."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from imgbuild.inputs.cmake.downloads.download import Supplied, in_tree

_PROGRAM = re.compile(
    r"(?:^|[\s/;&|(])("
    r"(?:curl|wget|aria2c)(?= .*(?:(?<!file)://|[?$]))"
    r"|git(?: -[Cc] \S+)* (?:clone|fetch|pull|submodule update|lfs (?:pull|fetch))"
    r"|(?:svn|hg) (?:checkout|co|clone|export)"
    r"|pip3? (?:install|download)(?!.* --no-index)"
    r")(?=\s|$)"
)
_OFTEN_NEEDLESS = ("git submodule update", "pip install", "pip3 install")
_SEPARATOR = re.compile(r"(\|\||&&|;|\|)")
_STOPS = re.compile(r"\b(exit|return)\b(?! +0)|\bfalse\b")
_FILE_TEST = re.compile(r"(?:\[|\btest) +(?:! +)?-[efs] +(\S+)")
_OUTPUT = {
    "curl": re.compile(r" (?:-[a-zA-Z]*o|--output) +(\S+)"),
    "wget": re.compile(r" (?:-[a-zA-Z]*O *|--output-document[= ])(\S+)"),
}
_FOLDER = re.compile(r" (?:-P +|--directory-prefix[= ]|--output-dir +)(\S+)")


@dataclass(frozen=True)
class Call:
    """A command that downloads."""

    line: int
    program: str
    path: str | None
    """The file that it writes, from the top of the tree. None if it is elsewhere or unknown."""
    is_swallowed: bool
    """Whether the shell goes on after its failure, even with `set -e`."""
    is_indented: bool

    @property
    def is_needless(self) -> bool:
        """Whether it has nothing to do once submodules and build requirements are in place."""
        return self.program in _OFTEN_NEEDLESS


def network_program(command: str) -> str | None:
    """Return the program by which a command line downloads, such as `git clone`, or None."""
    match = _PROGRAM.search(command[:2000])
    return match[1] if match else None


def calls(script: str, folder: str, supplied: Supplied, *, strict: bool = True) -> Iterator[Call]:
    """Yield the downloads of a script, except those that a supplied file makes harmless.

    The script starts in `folder`. `strict` says whether a failed command stops it, as with `set
    -e`.
    """
    tested_paths: set[str | None] = set()
    for number, line in _lines(script):
        parts = _SEPARATOR.split(line)
        for index, command in list(enumerate(parts))[::2]:
            tested_paths |= {in_tree(folder, path) for path in _FILE_TEST.findall(command)}
            if match := re.match(r"[\s({]*(?:.*sh -c )?(?:cd|pushd) +(\S+)", command):
                folder = posixpath.join(folder, match[1])
            elif match := re.match(r"\s*set +([-+])\w*e", command):
                strict = match[1] == "-"
            if not (program := network_program(command)):
                continue
            _, has_fallback, fallback = "".join(parts[index + 1 :]).partition("||")
            is_condition = re.match(r"\s*(if|elif|!)\s", command)
            is_swallowed = not _STOPS.search(fallback) if has_fallback else not strict
            is_swallowed = is_swallowed or bool(is_condition)
            name, empties = _destination(program, command)
            path = in_tree(folder, name)
            # A supplied file is enough if the script first tests for it, or if the command's
            # failure is ignored and leaves the file as it is.
            if not (path in supplied and (path in tested_paths or (is_swallowed and not empties))):
                yield Call(number, program, path, is_swallowed, line[:1].isspace())


def _lines(script: str) -> Iterator[tuple[int, str]]:
    """Yield each logical line with its number, without comments, quotes or printed text."""
    number = 1
    for line in re.split(r"(?<!\\)(?<!\|\|)(?<!&&)\n", script):
        plain = re.sub(r"\\?\n", " ", re.sub(r"(?m)(^|\s)#.*", "", line))
        plain = re.sub(r"""\b(echo|printf) +("[^"]*"|'[^']*')""", r"\1", plain)
        yield number, re.sub(r"""["']""", "", plain)
        number += line.count("\n") + 1


def _destination(program: str, command: str) -> tuple[str, bool]:
    """Return the file that a command writes, or "", and whether a failure leaves it empty."""
    if match := re.search(r"(?<![2&])> *(?!/dev/null|&)(\S+)", command):
        return match[1], True
    if program not in _OUTPUT:
        return "", False
    folder = next(iter(_FOLDER.findall(command)), "")
    if match := _OUTPUT[program].search(command):
        return ("" if match[1] == "-" else posixpath.join(folder, match[1])), program == "wget"
    url = re.search(r"://\S*/([^\s/?]+)(\s|$)", command)
    is_saved = program == "wget" or re.search(r" (-[a-zA-Z]*O|--remote-name)\b", command)
    return (posixpath.join(folder, url[1]) if url and is_saved else ""), False
