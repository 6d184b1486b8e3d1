"""A second walk through CMake's files, for uses of the network that no pinned folder replaces.

Unlike the walk for pins, it takes the tree to be fresh and the system to be Linux. So it decides
`if(EXISTS ...)`, which guards most downloads. It also reads the scripts that a build runs.
"""

import posixpath
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.cmake.downloads import scripts, shell
from imgbuild.inputs.cmake.downloads.download import Download, Supplied, in_tree
from imgbuild.inputs.cmake.reader.conditions import Truth
from imgbuild.inputs.cmake.reader.declared import CPM, Walk
from imgbuild.inputs.cmake.reader.files import TreeFiles
from imgbuild.inputs.cmake.reader.flow import RUNNING
from imgbuild.inputs.cmake.reader.rules import Rules
from imgbuild.inputs.cmake.reader.scope import PROGRAMS, Scope, definitions
from imgbuild.inputs.cmake.reader.survey import ROOT, shown_path
from imgbuild.inputs.cmake.reader.syntax import Argument, Command, by_keyword, parse
from imgbuild.inputs.cmake.reader.values import UNKNOWN, shown

ELSEWHERE = "/binary"
"""Stands for a build folder whose place is not known."""

_LINUX = {"UNIX": "1", "CMAKE_SYSTEM_NAME": "Linux", "WIN32": "0", "APPLE": "0", "MSVC": "0"}
_BINARY_DIRS = ("CMAKE_BINARY_DIR", "PROJECT_BINARY_DIR", "CMAKE_CURRENT_BINARY_DIR")
_SOURCE_DIRS = ("CMAKE_SOURCE_DIR", "CMAKE_CURRENT_SOURCE_DIR")
_NOT_COMMANDS = ("WORKING_DIRECTORY", "COMMENT", "DEPENDS", "OUTPUT", "BYPRODUCTS", "OUTPUT_FILE")


class DownloadWalk(Walk):
    """A walk that collects downloads, and the rules that decide which of them a build runs."""

    def __init__(
        self,
        files: TreeFiles,
        variables: Mapping[str, str],
        env: Mapping[str, str],
        subdirs: Mapping[str, str],
        supplied: Supplied,
    ) -> None:
        super().__init__(files.read, variables, env, subdirs)
        self.trees = files
        self.supplied = supplied
        self.rules = Rules()
        self._downloads: list[tuple[Download, tuple[str, ...]]] = []
        """Each download, with the targets or files of the rule that it is part of, if any."""
        self._rule: tuple[str, ...] = ()
        """The targets or files of the rule that is being read."""
        self._written: dict[str, str] = {}
        """The scripts that configuring writes, by their file names."""

    def configure(self, listed: list[str], binary: str) -> None:
        """Walk the listed files, with `binary` as the build folder."""
        self.walk_listed(listed, _LINUX | dict.fromkeys(_BINARY_DIRS, binary), self._exists)

    def downloads(self, named: Iterable[str]) -> list[Download]:
        """Return the downloads.

        One in a rule that the build does not need counts as not reached. `named` holds the words of
        the build's commands, any of which may be a target.
        """
        built = self.rules.built(named)
        return [
            replace(download, is_reached=False) if rule and built.isdisjoint(rule) else download
            for download, rule in self._downloads
        ]

    def subdirectory(self, path: str, scope: Scope, *, certain: bool) -> None:
        outer = scope.get("CMAKE_CURRENT_BINARY_DIR") or UNKNOWN
        here = scope.get("CMAKE_CURRENT_SOURCE_DIR") or UNKNOWN
        below = posixpath.relpath(posixpath.dirname(path), here) if here[:1] == "/" else ".."
        inner = ELSEWHERE if below.startswith("..") else f"{outer}/{below}"
        scope.variables["CMAKE_CURRENT_BINARY_DIR"] = inner
        super().subdirectory(path, scope, certain=certain)
        scope.variables["CMAKE_CURRENT_BINARY_DIR"] = outer

    def execute(self, command: Command, words: list[str], scope: Scope, *, certain: bool) -> None:
        """Record what a command would download, and then carry it out as `Walk` does."""
        outer = self._rule
        is_call = command.name in self.routines
        self._rule = self.rules.add(command.name, words, is_call=is_call) or outer
        folder = scope.get("CMAKE_CURRENT_BINARY_DIR") or UNKNOWN
        match [command.name, *words]:
            case ["file", "DOWNLOAD", url, *rest] if not url.startswith("file://"):
                self._file(command, url, rest, folder, certain=certain)
            case ["file", "WRITE", path, *content]:
                self._written[posixpath.basename(path)] = "".join(content)
            case ["configure_file", template, path, *options]:
                self._configure_file(template, path, options, scope)
            case ["install", "CODE" | "SCRIPT", *_]:
                self._install(command, words, scope, certain=certain)
            case [name, *_] if name in RUNNING:
                self._process(command, words, folder, certain=certain)
            case [name, *_] if name in CPM:
                self._package(command, words, certain=certain)
        super().execute(command, words, scope, certain=certain)
        self._rule = outer

    def unrolls(self, body: list[Command]) -> bool:
        return super().unrolls(body) or any(
            command.name in RUNNING or command.arguments[:1] == [Argument("DOWNLOAD")]
            for command in self.with_callees(body)
        )

    def command_line(self, line: str, folder: str, *, certain: bool) -> None:
        """Read the script, if a command line is `cmake -P SCRIPT`."""
        if match := re.search(r"(.*) -P *(\S+)", line):
            path = posixpath.normpath(posixpath.join(folder, match[2]))
            self._script_file(path, definitions(match[1].split()), folder, certain=certain)

    def _add(self, command: Command, text: str, path: str | None, *, certain: bool) -> None:
        self._downloads.append((Download(command.where, text, path, certain), self._rule))

    def _exists(self, path: str, folder: str = "") -> Truth:
        """Return whether a path exists in a fresh build, or None if that is not known."""
        path = posixpath.normpath(posixpath.join(folder, path))
        if any(f"{ROOT}/{name}/".startswith(f"{path}/") for name in self.supplied):
            return True
        return False if path.startswith(f"{ELSEWHERE}/") else self.trees.exists(path)

    def _file(
        self, command: Command, url: str, rest: list[str], folder: str, *, certain: bool
    ) -> None:
        """Record a `file(DOWNLOAD)`, unless its file is supplied and has an expected hash.

        CMake leaves a file with the expected hash alone. It empties any other before it downloads.
        """
        path = in_tree(folder, rest[0]) if rest else None
        if not (path in self.supplied and {"EXPECTED_HASH", "EXPECTED_MD5"} & set(rest)):
            self._add(command, f"file(DOWNLOAD) would fetch {shown(url)}", path, certain=certain)

    def _package(self, command: Command, words: list[str], *, certain: bool) -> None:
        """Record a package of CPM.cmake, unless it comes from a local folder."""
        if "SOURCE_DIR" in words and not any("REPOSITORY" in word for word in words):
            return
        package = words[words.index("NAME") + 1] if "NAME" in words[:-1] else words[0]
        has_cpm_settings = any(name.startswith("CPM_") for name in self.defines)
        certain = certain and command.name == "cpmaddpackage" and not has_cpm_settings
        self._add(command, f"CPM would fetch {shown(package)}", None, certain=certain)

    def _process(self, command: Command, words: list[str], folder: str, *, certain: bool) -> None:
        """Record the downloads in the command lines of a process or a custom rule."""
        arguments = by_keyword(words, _NOT_COMMANDS)
        folder = posixpath.join(folder, *arguments.get("WORKING_DIRECTORY", [])[:1])
        strict = command.name != "execute_process" or "COMMAND_ERROR_IS_FATAL" in words
        redirect = "".join(f" > {path}" for path in arguments.get("OUTPUT_FILE", [])[:1])
        for line in _command_lines(words):
            self.command_line(line, folder, certain=certain)
            named_scripts = scripts.named_in(line, folder, self.read)
            for download in scripts.downloads(named_scripts, folder, self.supplied):
                is_reached = certain and download.is_reached
                self._downloads.append((replace(download, is_reached=is_reached), self._rule))
            for call in shell.calls(shown(line + redirect), folder, self.supplied, strict=strict):
                text = f"{command.name}() would run '{call.program}'"
                self._add(command, text, call.path, certain=certain and not call.is_needless)

    def _install(self, command: Command, words: list[str], scope: Scope, *, certain: bool) -> None:
        """Read the code and the scripts that `install()` runs."""
        here = scope.get("CMAKE_CURRENT_SOURCE_DIR") or UNKNOWN
        folder = scope.get("CMAKE_BINARY_DIR") or UNKNOWN
        keywords = ("CODE", "SCRIPT", "COMPONENT", "ALL_COMPONENTS", "EXCLUDE_FROM_ALL")
        arguments = by_keyword(words, keywords)
        certain = certain and "EXCLUDE_FROM_ALL" not in arguments
        for path in arguments.get("SCRIPT", ()):
            absolute = posixpath.normpath(posixpath.join(here, path))
            self._script_file(absolute, {}, folder, certain=certain)
        if code := arguments.get("CODE"):
            # The blank lines make the line numbers match those of the file.
            text = "\n" * (command.line - 1) + "\n".join(code)
            self._script(text, command.file, {}, folder, certain=certain)

    def _configure_file(self, template: str, path: str, options: list[str], scope: Scope) -> None:
        """Record the CMake script that a `configure_file()` writes."""
        here = scope.get("CMAKE_CURRENT_SOURCE_DIR") or UNKNOWN
        if not path.endswith(".cmake"):
            return
        if text := self.read(posixpath.normpath(posixpath.join(here, template))):
            pattern = r"@(\w+)@" if "@ONLY" in options else r"@(\w+)@|\$\{(\w+)\}"
            filled = re.sub(pattern, lambda name: scope.expand(f"${{{name[1] or name[2]}}}"), text)
            self._written[posixpath.basename(path)] = text if "COPYONLY" in options else filled

    def _script_file(
        self, path: str, defined: dict[str, str], folder: str, *, certain: bool
    ) -> None:
        """Read a script of the tree, or one that configuring has written."""
        defined = defined | {"CMAKE_CURRENT_LIST_DIR": posixpath.dirname(path)}
        name = posixpath.basename(path)
        if text := self.read(path):
            self._script(text, shown_path(path), defined, folder, certain=certain)
        elif text := self._written.get(name):
            self._script(text, f"the generated {name}", defined, folder, certain=certain)

    def _script(
        self, text: str, name: str, defined: dict[str, str], folder: str, *, certain: bool
    ) -> None:
        """Walk a script in a new scope.

        It is a process of its own, which sees only the variables that it is given.
        """
        folders = dict.fromkeys((*_BINARY_DIRS, *_SOURCE_DIRS), folder)
        exists = partial(self._exists, folder=folder)
        scope = self.new_scope(PROGRAMS | _LINUX | folders | defined, exists)
        with suppress(CheckFailed):  # CMake will refuse what does not parse.
            script = Command("include", [], name, 0, parse(text, name))
            self.run_frame(script, scope, certain=certain)


def _command_lines(words: list[str]) -> list[str]:
    """Return each COMMAND of a rule or process, as one line."""
    groups = groupby(words, lambda word: word == "COMMAND" or word in _NOT_COMMANDS)
    lines = []
    is_command = True  # add_custom_target takes a command with no keyword.
    for is_keyword, group in groups:
        if is_keyword:
            is_command = list(group)[-1] == "COMMAND"
        elif is_command:
            lines.append(" ".join(group))
    return lines
