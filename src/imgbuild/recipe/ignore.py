"""Reads a workspace's .gitignore files, as git does. The workspace need not be a repository."""

import posixpath
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pathspec


class _Rule(NamedTuple):
    pattern: pathspec.RegexPattern
    only_folders: bool
    where: str

    def matches(self, path: str, *, is_folder: bool) -> bool:
        # pathspec also matches all that lies below a match, and then sets a named group. With
        # that, `!lib` would bring back every ignored file in lib.
        match = self.pattern.match_file(path)
        return bool(match and not match.match.lastgroup and (is_folder or not self.only_folders))


class IgnoreFiles:
    """The .gitignore files from one folder down. A user's own git settings do not count."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._rules: dict[str, list[_Rule]] = {}
        self._answers: dict[str, str | None] = {"": None, ".": None}

    def ignored_by(self, name: str) -> str | None:
        """Return FILE:LINE of the rule that ignores a name or a folder above it, or None."""
        if name not in self._answers:
            self._answers[name] = self.ignored_by(posixpath.dirname(name)) or self._own_rule(name)
        return self._answers[name]

    def _own_rule(self, name: str) -> str | None:
        """Return the place of the rule that ignores the name itself. The nearest and last wins."""
        is_folder = (self._top / name).is_dir()
        parts = name.split("/")
        for depth in reversed(range(len(parts))):
            for rule in reversed(self._rules_of("/".join(parts[:depth]))):
                if rule.matches("/".join(parts[depth:]), is_folder=is_folder):
                    return rule.where if rule.pattern.include else None
        return None

    def _rules_of(self, folder: str) -> list[_Rule]:
        if folder not in self._rules:
            name = posixpath.join(folder, ".gitignore")
            file = self._top / name
            text = file.read_bytes().decode("utf-8-sig", "replace") if file.is_file() else ""
            self._rules[folder] = _parse(text, name)
        return self._rules[folder]


def _parse(text: str, file: str) -> list[_Rule]:
    rules = []
    for number, line in enumerate(re.split(r"\r?\n", text), 1):
        pattern, slashes = re.subn(r"/ *$", "", line)
        with suppress(ValueError, re.error):  # In git, an invalid pattern matches nothing.
            for parsed in pathspec.GitIgnoreSpec.from_lines([pattern]).patterns:
                rules.append(_Rule(parsed, bool(slashes), f"{file}:{number}"))
    return rules
