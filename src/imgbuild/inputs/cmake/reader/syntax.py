"""The CMake language: commands, their arguments, and the blocks that they form."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from imgbuild.core.errors import CheckFailed

MAX_DEPTH = 64

_TOKEN = re.compile(
    r"""\s+
    | \#\[(?P<fence>=*)\[.*?\](?P=fence)\] | \#[^\n]*
    | \[(?P<equals>=*)\[\n?(?P<bracket>.*?)\](?P=equals)\]
    | "(?P<quoted>(?:[^"\\]|\\.)*+)"
    | (?P<word>[()] | (?:[^\s()\#"\\]|\\.) (?:[^\s()\#"\\] | \\. | "(?:[^"\\\n]|\\.)*+")*+)
    | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_BLOCKS = ("if", "foreach", "while", "function", "macro", "block")


class Argument(NamedTuple):
    text: str
    quoted: bool = False


@dataclass
class Command:
    """One command. Its name is in lower case, and its arguments are not expanded."""

    name: str
    arguments: list[Argument]
    file: str
    line: int
    body: list["Command"] = field(default_factory=list)
    """The commands of a block, up to its end or to its next `elseif` or `else`."""
    otherwise: list["Command"] = field(default_factory=list)
    """The `elseif` and `else` branches of an `if`."""

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"


def parse(text: str, file: str) -> list[Command]:
    """Return a file's top-level commands, each block with its commands inside it."""
    top = Command("", [], file, 0)
    open_blocks = [top]
    for command in _commands(text, file):
        block = open_blocks[-1]
        if command.name in ("elseif", "else") and block.name == "if":
            block.otherwise.append(command)
        elif command.name == f"end{block.name}" and block is not top:
            open_blocks.pop()
        else:
            (block.otherwise[-1] if block.otherwise else block).body.append(command)
            if command.name in _BLOCKS:
                open_blocks.append(command)
        if len(open_blocks) > MAX_DEPTH:
            raise CheckFailed(f"{command.where}: nested deeper than the limit of {MAX_DEPTH}")
    if open_blocks[-1] is not top:
        raise CheckFailed(f"{open_blocks[-1].where}: this {open_blocks[-1].name}() has no end")
    return top.body


def by_keyword(words: Iterable[str], keywords: Collection[str]) -> dict[str, list[str]]:
    """Return the arguments that follow each keyword. Those before the first are under ""."""
    groups: dict[str, list[str]] = {"": []}
    current = groups[""]
    for word in words:
        if word in keywords:
            current = groups.setdefault(word, [])
        else:
            current.append(word)
    return groups


def _commands(text: str, file: str) -> Iterator[Command]:
    """Yield a file's commands in order, with no regard to blocks."""
    tokens = _tokens(text, file)
    for line, name in tokens:
        is_name = name.text.isidentifier() and not name.quoted
        if not is_name or next(tokens, (0, None))[1] != ("(", False):
            raise CheckFailed(f"{file}:{line}: expected a CMake command")
        arguments = []
        depth = 1
        for _, argument in tokens:
            depth += (argument == ("(", False)) - (argument == (")", False))
            if not depth:
                break
            arguments.append(argument)
        else:
            raise CheckFailed(f"{file}:{line}: this {name.text}( is never closed")
        yield Command(name.text.lower(), arguments, file, line)


def _tokens(text: str, file: str) -> Iterator[tuple[int, Argument]]:
    """Yield each word, parenthesis and quoted argument, with its line number."""
    line = 1
    for token in _TOKEN.finditer(text):
        if token["stray"]:
            raise CheckFailed(f"{file}:{line}: a {token['stray']} is never closed")
        if token["word"]:
            yield line, Argument(token["word"])
        elif token["quoted"] is not None:
            yield line, Argument(token["quoted"].replace("\\\n", ""), quoted=True)
        elif token["bracket"] is not None:
            # CMake expands nothing in a bracket argument, so escape what `Scope.expand` would.
            yield line, Argument(re.sub(r"[\\$]", r"\\\g<0>", token["bracket"]), quoted=True)
        line += token[0].count("\n")
