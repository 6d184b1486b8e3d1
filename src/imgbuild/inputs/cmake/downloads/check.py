"""Finds what a source's build would download, and reports it with the way to supply it."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from imgbuild.core.display import redact
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.cmake.downloads import scripts, shell
from imgbuild.inputs.cmake.downloads.download import IGNORED, Download, Supplied
from imgbuild.inputs.cmake.reader.assignments import Read
from imgbuild.inputs.cmake.reader.downloads import ELSEWHERE, DownloadWalk
from imgbuild.inputs.cmake.reader.survey import ROOT
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.source import Build, Source

_RUNS_CMAKE = re.compile(r"cmake|scikit.build|skbuild", re.IGNORECASE)
_NO_NETWORK = "Builds have no network."


@dataclass(frozen=True)
class DownloadCheck:
    """Looks for downloads in one source's CMake files, build commands and scripts."""

    recipe: Recipe
    name: str
    read: Read
    listed: list[str]
    """The files that `cmake.files` matches, the top one first."""
    new_walk: Callable[[Supplied], DownloadWalk]

    def report(self, findings: Findings) -> None:
        """Report each download: as an error if every build reaches it, and else as a warning."""
        supplied = set(self._build.downloads) if self._build else set()
        downloads = self._find(supplied)
        # Looking again with the files in place shows for which downloads that is enough.
        paths = {download.path for download in downloads.values() if download.path} - supplied
        remaining = self._find(supplied | paths) if paths else downloads
        for key, download in downloads.items():
            subject = Subject(self.name, key[0])
            message = f"{download.where}: {download.text}"
            advice = _advice(download.path, supplied, is_enough=key not in remaining)
            doubt = self._doubt(download)
            if not self._build:
                findings.warn(Warn.NOT_IN_RELEASE, subject, f"{message}, if it were built", advice)
            elif download.is_reached:
                findings.fail(subject, CheckFailed(message, advice))
            elif doubt.is_in(self.recipe.release.accept):
                findings.doubt(doubt, subject, message)
            else:
                detail = f"{message}, if the build reaches it"
                findings.warn(Warn.GATED_LATER, subject, detail, advice)

    def to_watch(self) -> Iterator[str]:
        """Yield a line for each download that the build may or may not reach.

        The compile shows these lines in its error if it does try to use the network.
        """
        for download in self._find(set(self._build.downloads if self._build else ())).values():
            doubt = self._doubt(download)
            if not (download.is_reached or doubt.is_in(self.recipe.release.accept)):
                advice = f"Supply it in 'build.downloads', or patch it out. {doubt.advice}"
                yield redact(f"{download.where}: {download.text}. {advice}\n")

    def _doubt(self, download: Download) -> Doubt:
        return Doubt("failed-download", f"{self.name}:{download.where.rpartition(':')[0]}")

    @property
    def _source(self) -> Source:
        return self.recipe.release.sources[self.name]

    @property
    def _build(self) -> Build | None:
        return self._source.build

    @property
    def _folder(self) -> str:
        """The folder in which the build runs, as the readers name it."""
        return posixpath.normpath(f"{ROOT}/{self._build.in_tree('.')}") if self._build else ROOT

    @property
    def _commands(self) -> str:
        """The commands of `build.run`, with the source's folder as the readers name it."""
        text = "\n".join(self._build.run) if self._build else ""
        text = re.sub(r"\$PWD\b|\$\{PWD\}|\$\(pwd\)", ".", text)
        return re.sub(rf"/src/{re.escape(self.name)}(?![\w.-])", ROOT, text)

    @cached_property
    def _scripts(self) -> dict[str, str]:
        """The text of each script that the build runs, by path."""
        is_wheel = self._build and self._build.yields == "wheel"
        command = f"setup.py\n{self._commands}" if is_wheel else self._commands
        return scripts.named_in(command, self._folder, self.read)

    @cached_property
    def _instructions(self) -> str:
        """All the text that says what the build runs."""
        is_wheel = self._build and self._build.yields == "wheel"
        names = ["pyproject.toml"] if is_wheel else []
        names += ["Makefile"] if re.search(r"\bmake\b", self._commands) else []
        texts = (self.read(f"{self._folder}/{name}") or "" for name in names)
        return "\n".join([self._commands, *self._scripts.values(), *texts])

    def _find(self, supplied: Supplied) -> dict[tuple[str, Download], Download]:
        """Return the downloads, each keyed by its kind of finding and by itself.

        A download that is found twice counts as reached if either occurrence is.
        """
        kinds = {"cmake": self._in_cmake(supplied), "downloads": self._in_scripts(supplied)}
        downloads: dict[tuple[str, Download], Download] = {}
        for kind, of_kind in kinds.items():
            for download in of_kind:
                key = (kind, replace(download, is_reached=True))
                if download.is_reached or key not in downloads:
                    downloads[key] = download
        return downloads

    def _in_cmake(self, supplied: Supplied) -> Iterator[Download]:
        """Yield the downloads of the CMake files, and of the scripts that `run` gives to CMake."""
        walk = self.new_walk(supplied)
        listed = self.listed
        if not self._source.cmake and (top := self._cmake_folder("S")):
            listed = [posixpath.relpath(f"{top}/CMakeLists.txt", ROOT)]
        # Without a `cmake` key, the walk for pins has already warned of a file that cannot be read.
        with nullcontext() if self._source.cmake else suppress(CheckFailed):
            walk.configure(listed, self._binary_folder)
        for line in re.split(r"\n|&&|\|\||;", re.sub(r"""["']|\\\n""", "", self._commands)):
            walk.command_line(line, self._folder, certain=True)
        runs_cmake = self._source.cmake or _RUNS_CMAKE.search(self._instructions)
        for download in walk.downloads(named=re.findall(r"[\w.+-]+", self._instructions)):
            yield download if runs_cmake else replace(download, is_reached=False)

    @property
    def _binary_folder(self) -> str:
        """CMake's build folder, or ELSEWHERE if it is not known to be in the tree."""
        is_in_source = re.search(r"(?m)\bcmake( -D\S+)* \.( -D\S+)* *($|&&|;)", self._commands)
        return self._cmake_folder("B") or (self._folder if is_in_source else ELSEWHERE)

    def _cmake_folder(self, option: str) -> str | None:
        """Return the tree's folder that `run` gives CMake with -S or -B, if there is just one."""
        folders = set(re.findall(rf"\bcmake\b.* -{option} ?([\w./-]+)(?:\s|$)", self._commands))
        if len(folders) != 1 or re.search(r"\b(cd|pushd) ", self._commands):
            return None
        folder = posixpath.normpath(posixpath.join(self._folder, folders.pop()))
        return folder if f"{folder}/".startswith(f"{ROOT}/") else None

    def _in_scripts(self, supplied: Supplied) -> Iterator[Download]:
        """Yield the downloads of `run` and of its scripts whose failure would be ignored."""
        where = self.recipe.where("sources", self.name, "build", "run")
        for call in shell.calls(self._commands, self._folder, supplied):
            if call.is_swallowed and not call.is_needless:
                yield Download(where, f"'{call.program}' {IGNORED}", call.path)
        yield from scripts.downloads(self._scripts, self._folder, supplied)


def _advice(path: str | None, supplied: Supplied, *, is_enough: bool) -> str:
    """Return how to fix a download. `is_enough` says whether supplying the file is all it takes."""
    if path in supplied:
        return (
            f"'build.downloads' supplies {path}, but the command would empty it or fail. "
            "Take the command out, with a patch if it is the tree's."
        )
    if path and is_enough:
        return f"{_NO_NETWORK} Supply the file in 'build.downloads', as '{path}: URL'."
    if path:
        return (
            f"{_NO_NETWORK} Supply the file in 'build.downloads', as '{path}: URL'. Then take the "
            "command out, with a patch if it is the tree's, since it would empty the file or fail."
        )
    return (
        f"{_NO_NETWORK} Put the files into the tree with 'build.downloads', or make them a source. "
        "Then have the build use those, with a patch if the command is the tree's."
    )
