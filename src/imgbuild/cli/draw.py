"""Text for people: tables that fit the terminal, in colour where there is one."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click

from imgbuild.core.findings import Finding

_COLOURS = {"ok": "green", "pass": "green", "warning": "yellow", "not-run": "yellow"}
_COLOURS |= {"error": "red", "fail": "red"}
_WIDEST_COLUMN = 30
_NARROWEST_TEXT = 30


def table(rows: Sequence[Sequence[str]], most: int | None = None) -> str:
    """Return a table whose last column wraps. A row with a long cell continues on the next line.

    It fits a terminal, and anywhere `most` columns if that is given.
    """
    page = _page_width(most)
    widths = _widths(list(zip(*rows, strict=True))[:-1], page)
    indent = sum(width + 2 for width in widths)
    lines = []
    for *cells, last in rows:
        start = ""
        for number, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            column = sum(earlier + 2 for earlier in widths[:number])
            if page and len(click.unstyle(start)) > column:
                lines.append(start.rstrip())
                start = " " * column
            start += _colour(cell) + " " * (max(width - len(cell), 0) + 2)
        rest = _wrap(last, indent, page)
        if len(click.unstyle(start)) > indent:
            rest.insert(0, "")
        lines.append(f"{start}{rest[0]}".rstrip())
        lines += [f"{' ' * indent}{line}".rstrip() for line in rest[1:]]
    return "\n".join(lines)


def _page_width(most: int | None = None) -> int | None:
    """Return None for a log, whose lines are not wrapped so that they can be searched."""
    if not sys.stdout.isatty():
        return most
    columns = shutil.get_terminal_size().columns
    return min(columns, most or columns)


def _widths(columns: Sequence[Sequence[str]], page: int | None) -> list[int]:
    """Return the width of each column. On a page they leave room for the last column.

    A cell that is too long does not widen its column.
    """
    for widest in range(_WIDEST_COLUMN, 0, -1):
        widths = [max((len(c) for c in cells if len(c) <= widest), default=0) for cells in columns]
        if not page or sum(width + 2 for width in widths) <= page - _NARROWEST_TEXT:
            break
    return widths


def findings(items: Iterable[Finding]) -> str:
    return table([(f.level, f.subject, advised(f.detail, f.advice)) for f in items])


def error(message: str, advice: str) -> str:
    lines = _wrap(advised(f"error: {message}", advice), 0, _page_width())
    return _colour("error") + "\n".join(lines).removeprefix("error")


def advised(text: str, advice: str) -> str:
    """Return a text with any advice on a line below it."""
    return f"{text}\n-> {advice}" if advice else text


def listing(title: str, lines: Sequence[str], most: int = 20) -> list[str]:
    """Return a title and up to `most` indented lines, or nothing if there are no lines."""
    rest = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return [title, *(f"  {line}" for line in [*lines[:most], *rest])] if lines else []


def followers(names: Sequence[str]) -> list[str]:
    """Return a line for each release that has changed with the one that was edited."""
    return [
        f"{name} inherits this pin, and changes too. Run: imgbuild lock {name}" for name in names
    ]


def _colour(word: str) -> str:
    return click.style(word, fg=_COLOURS[word]) if word in _COLOURS else word


def _wrap(text: str, indent: int, page: int | None) -> list[str]:
    """Return the lines of a text. Indented lines are never wrapped."""
    if not page:
        return text.split("\n")
    width = max(page - indent, _NARROWEST_TEXT)
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    lines = text.split("\n")
    wrapped = ([line] if line.startswith(" ") else wrapper.wrap(line) or [""] for line in lines)
    return [piece for pieces in wrapped for piece in pieces]
