"""What a dry run installs, and the inputs of each of its libraries."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .memo import digest, file_digest
from .state import State, append_line
from .steps import Record, read_records
from .stubs import marks_in

Inputs = dict[str, str]
"""A hash for each file and each step that a library is made from, by its path or name."""

_PROGRAM_OR_LIBRARY = (b"\x02\x00", b"\x03\x00")
_DEVICE_CODE = b"\xbe\x00"
_MOST_RUNS = 3
_NO_RECORD = Record("an object", "", {}, [], doubt="it is left from an earlier build")


class Survey:
    """The files that a dry run left below a folder. Each is named by its path in the image."""

    def __init__(self, state: State, out: Path) -> None:
        self.records = read_records(state)
        self.has_used_a_stub = state.stub_used.exists()
        self.digests: dict[str, str] = {}
        self.marks: dict[str, set[str]] = {}
        """The marks of each file that has stubs in it."""
        self.binaries: set[str] = set()
        """The programs and shared libraries."""
        for name, path in installed_files(out):
            content = path.read_bytes()
            self.digests[name] = digest(content)
            if marks := marks_in(content):
                self.marks[name] = marks
            if is_binary(content):
                self.binaries.add(name)

    def closure(self, marks: Iterable[str]) -> set[str]:
        """Return some marks, and those of all the steps that they depend on."""
        reached = list(set(marks))
        seen = set(reached)
        for mark in reached:  # The list grows during the loop.
            new = {other for record in self.records.get(mark, ()) for other in record.marks} - seen
            seen |= new
            reached += new
        return seen

    def steps_in(self, name: str) -> list[Record]:
        """Return the steps whose output is inside a file."""
        return self._records_of(self.marks.get(name, ()))

    def steps_for(self, name: str) -> list[Record]:
        """Return all the steps that a file depends on, also through the libraries that it links."""
        return self._records_of(self.closure(self.marks.get(name, ())))

    def loose_units(self) -> set[str]:
        """Return the units that the build may use itself, as it does a generator or a test."""
        installed = self.closure(mark for marks in self.marks.values() for mark in marks)
        loose = self.closure(self.records.keys() - installed)
        return {mark for mark in loose if any(step.is_unit for step in self._records_of([mark]))}

    def is_traced(self, name: str) -> bool:
        """Return whether the link that made a file was recorded."""
        return any(step.is_link for step in self.steps_in(name))

    def inputs_of(self, name: str) -> Inputs:
        hashes: dict[str, set[str]] = defaultdict(set)
        for step in self.steps_for(name):
            for path, content in step.files.items():
                hashes[path].add(content)
            # A doubt is random, so that it equals nothing.
            doubt = os.urandom(8).hex() if step.doubt else ""
            whole = repr([step.command, sorted(step.files.items()), doubt])
            hashes[f"the command for {step.name}"].add(digest(whole.encode()))
        hashes["what is done to it after the link"].add(self.digests[name])
        return {item: " ".join(sorted(values)) for item, values in hashes.items()}

    def libraries(self) -> dict[str, Inputs]:
        """Return the inputs of each library or program that can be compared."""
        traced = () if self.has_used_a_stub else filter(self.is_traced, self.binaries)
        return {name: self.inputs_of(name) for name in traced}

    def plain_files(self) -> dict[str, str]:
        """Return the hash of each file that seems not to be compiled."""
        compiled = self.binaries | self.marks.keys()
        return {name: value for name, value in self.digests.items() if name not in compiled}

    def _records_of(self, marks: Iterable[str]) -> list[Record]:
        return [record for mark in sorted(marks) for record in self.records.get(mark, [_NO_RECORD])]


def survey_build(state: State, out: Path, build: Callable[[], bool]) -> Survey | None:
    """Run a dry run until only the units of its installed files are stubs. Return None if it fails.

    `build` starts from clean sources each time, and returns whether it succeeded.
    """
    state.real_units.write_text("")
    for _ in range(_MOST_RUNS):
        for folder in (state.steps, state.stub_used):
            shutil.rmtree(folder, ignore_errors=True)
        state.steps.mkdir()
        for file in (state.left_out, state.targets):
            file.write_text("")
        if not build():
            return None
        survey = Survey(state, out)
        if not (loose := survey.loose_units()):
            return survey
        append_line(state.real_units, "\n".join(loose))
    return None


def is_binary(content: bytes) -> bool:
    """Return whether a file is a program or a shared library, and not code for a GPU alone."""
    is_linked = content[:4] == b"\x7fELF" and content[16:18] in _PROGRAM_OR_LIBRARY
    return is_linked and content[18:20] != _DEVICE_CODE


def installed_files(out: Path) -> Iterator[tuple[str, Path]]:
    """Yield the path in the image, and the real path, of the files that a build has installed."""
    for path in sorted(out.rglob("*")):
        name = f"/{path.relative_to(out)}"
        is_ours = name.endswith((".pyc", ".dist-info/RECORD")) or name.startswith("/etc/imgbuild/")
        if path.is_file() and not path.is_symlink() and not is_ours:
            yield name, path


def changed_files(out: Path, digests: dict[str, str]) -> list[str]:
    """Return the files whose hash is not the given one, or that are gone."""
    paths = {name: out / name[1:] for name in digests}
    return [n for n, p in paths.items() if not p.is_file() or file_digest(str(p)) != digests[n]]
