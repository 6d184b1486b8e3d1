"""Which custom targets and commands a build runs. Files are compared by their names alone."""

import posixpath
from collections.abc import Iterable

from imgbuild.inputs.cmake.reader.syntax import by_keyword

_AFTER_OUTPUT = ("COMMAND", "DEPENDS", "MAIN_DEPENDENCY", "WORKING_DIRECTORY", "COMMENT")
_USING = ("add_library", "add_executable", "target_sources", "add_dependencies", "install")


class Rules:
    """A rough graph of a build's targets and files."""

    def __init__(self) -> None:
        self._always: set[str] = set()
        """The names that the default build needs."""
        self._on_demand: list[tuple[set[str], set[str]]] = []
        """For each rule outside the default build, the names that it makes and that it uses."""

    def add(self, command: str, words: list[str], *, is_call: bool) -> tuple[str, ...]:
        """Record a command. If it is a rule that runs only on demand, return the names it makes."""
        makes = []
        if command == "add_custom_target" and words[1:2] != ["ALL"]:
            arguments = by_keyword(words, ("BYPRODUCTS", *_AFTER_OUTPUT))
            makes = [words[0], *arguments.get("BYPRODUCTS", ())]
        elif command == "add_custom_command":
            makes = by_keyword(words, ("OUTPUT", *_AFTER_OUTPUT)).get("OUTPUT", [])
        if makes:
            self._on_demand.append((_names(makes), _names(words)))
        elif (
            is_call
            or command in _USING
            or command.endswith(("_add_module", "_add_library"))
            or command.startswith("add_custom_")
        ):
            self._always |= _names(words)
        return tuple(_names(makes))

    def built(self, named: Iterable[str]) -> set[str]:
        """Return the names that the default build and some named targets lead to."""
        built = self._always | set(named)
        while more := {n for makes, uses in self._on_demand if makes & built for n in uses} - built:
            built |= more
        return built


def _names(words: list[str]) -> set[str]:
    return set(map(posixpath.basename, words))
