"""Records all that each unit and link of a dry run reads, under the mark of its stub.

survey.py adds the records up for each library. A step with no record is really compiled, and then
counts through the hash of its object.
"""

import marshal
import mmap
import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from . import process
from .command import Command
from .description import describe
from .headers import files_of_unit, read_depfile
from .memo import Uncacheable, digest, file_digest, remembered, stamps_of
from .nvcc_plan import Plan, read_plan
from .splitting import FOR_THE_LINKER
from .state import State, append_line
from .stubs import has_main, marks_in, without_random_names, write_stub

EDITORS = ("chrpath", "ld", "objcopy", "patchelf", "strip")
"""Programs whose change to a real object or library may leave no trace in a stub."""
READERS = ("nm", "objdump", "readelf")
"""Programs that would say something else of a stub than of the real file."""

_LARGEST_FEATURE_TEST = 4096
_RELOCATABLE = {"-dc", "--device-c"}
_WITHOUT_LINKER = {"-dlink", "--device-link", "-lib", "--lib"}


class Record(NamedTuple):
    name: str
    """Its source file, or what it does."""
    command: str
    """A hash of its command and its tools."""
    files: dict[str, str]
    """The hash of each file that it reads."""
    marks: list[str]
    """The marks in those files."""
    targets: str = ""
    """The device code that a unit asks for."""
    is_unit: bool = False
    is_link: bool = False
    """It makes a library or a program."""
    doubt: str = ""
    """Why its inputs cannot be compared, if they cannot."""


class Step(NamedTuple):
    """A call of a compiler, as the build gave it."""

    command: Command
    plan: Plan | None
    mark: str
    state: State
    scratch: Path

    def record(self) -> bool:
        """Record the step, and make its output from stubs. Return False if it must really run."""
        command = self.command
        if command.is_unit:
            is_done = not self._must_compile() and self._record_unit(command, self.plan)
            return is_done and write_stub(command, self._text, on_run=self.state.stub_used) == 0
        is_link = command.named_output and not (command.compiles_only or command.has_unusual_files)
        return bool(is_link) and self._record_link()

    @property
    def _text(self) -> str:
        """The text of its stub. It differs from the compile's, so what is made from it does too."""
        return f"{self.mark} in a dry run"

    def _must_compile(self) -> bool:
        """Return whether the build may depend on the real result of compiling the sources.

        Most tests of the compiler are small files that the build has just written. A dry run that
        has met any other such unit is repeated, with its mark in `real_units`.
        """
        command = self.command
        epoch = int(command.environment.get("SOURCE_DATE_EPOCH") or 0)
        files = (Path(source).stat() for source in command.sources if not command.is_nvcc)
        is_test = any(f.st_mtime != epoch and f.st_size <= _LARGEST_FEATURE_TEST for f in files)
        return is_test or has_main(command) or self.mark in self.state.real_units.read_text()

    def _record_unit(self, unit: Command, plan: Plan | None) -> bool:
        depfile = self.scratch / "unit.d"
        flags = [
            *unit.flags_without_action,
            *(["-rdc=true"] if _RELOCATABLE & {*unit.flags} else []),
        ]
        words = [unit.compiler, "-M", *flags, *unit.sources, "-o", str(depfile)]
        if process.run(words, unit.environment, stderr=subprocess.DEVNULL):
            return False  # The real compile gives the error.
        append_line(self.state.left_out, unit.sources[0])
        try:
            description = describe(unit, plan, self.state)
            paths = files_of_unit(depfile, description, self.state.memos)
            record = _record(unit.unit_name, [unit.folder, *description.facts], paths, self.state)
        except Uncacheable as doubt:
            record = Record(unit.unit_name, "", {}, [], doubt=str(doubt))
        record = record._replace(targets=plan.targets if plan else "", is_unit=True)
        _save(record, [self.mark], self.state)
        return True

    def _record_link(self) -> bool:
        command, stub, depfile = self.command, self.scratch / "link.o", self.scratch / "link.d"
        is_library = not {"-shared", "--shared"}.isdisjoint(command.flags)
        leaves_out = is_library and not self._must_compile()
        leaves_out = leaves_out and all(map(self._record_source, command.sources))
        on_run = self.state.stub_used if leaves_out and command.sources else None
        write_stub(command, self._text, stub, on_run=on_run)
        words = _link_with(command, stub, command.sources if leaves_out else ())
        # The linker writes only one such file, and CMake asks for its own.
        if asked := re.findall(r"--dependency-file[=,]([^,\0]+)", "\0".join(command.arguments)):
            depfile = Path(asked[-1])
        else:
            words += ["-Xlinker", f"--dependency-file={depfile}"]
        if process.run(words, command.environment, stderr=subprocess.DEVNULL):
            return False

        has_linked = depfile.exists() and not _WITHOUT_LINKER & {*command.flags}
        paths = _named_files(command.arguments) | (
            _read_by_linker(depfile) if has_linked else set()
        )
        paths -= {str(stub), str(depfile), command.output}
        paths |= {member for path in stamps_of(paths) for member in _thin_members(path, command)}
        facts = [command.folder, command.compiler, *command.arguments]
        facts += (command.environment.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
        record = _record(f"the link of {Path(command.output).name}", facts, paths, self.state)
        if command.sources and not leaves_out:
            record = record._replace(doubt="it compiles too")
        record = record._replace(is_link=has_linked and "-r" not in command.flags)
        # Only the linker puts the link's own stub into the output.
        _save(record, [self.mark] if has_linked else record.marks, self.state)
        return True

    def _record_source(self, source: str) -> bool:
        """Record one source of a command that compiles and links."""
        flags = []
        words = iter(self.command.flags)
        for word in words:
            if word in ("-L", "-l", "-Xlinker"):
                next(words, "")
            elif word not in ("-shared", "--shared") and not re.fullmatch(FOR_THE_LINKER, word):
                flags.append(word)
        unit = self.command.with_arguments(*flags, "-c", source, "-o", f"{self.scratch}/unit.o")
        return self._record_unit(unit, read_plan(unit) if unit.is_nvcc else None)


def leave_out(command: Command, mark: str, scratch: Path) -> int:
    """Make the output of a step that only reused libraries need, without compiling anything."""
    if command.is_unit:
        return write_stub(command, mark)
    stub = scratch / "link.o"
    write_stub(command, mark, stub)
    return process.run(_link_with(command, stub, command.sources), command.environment)


def record_tool(program: str, arguments: Sequence[str], state: State) -> None:
    """Record a call of one of the `EDITORS` or `READERS`, for the stubs in the files it names."""
    name = f"a call of {Path(program).name}"
    record = _record(name, [str(Path.cwd()), *arguments], _named_files(arguments), state)
    _save(record, record.marks, state)
    if record.marks and Path(program).name in READERS:
        state.stub_used.mkdir(exist_ok=True)


def read_records(state: State) -> dict[str, list[Record]]:
    """Return the records of each mark."""
    records: dict[str, list[Record]] = {}
    for file in state.steps.iterdir():
        records.setdefault(file.stem, []).append(Record(*marshal.loads(file.read_bytes())))
    return records


def _link_with(command: Command, stub: Path, left_out: Sequence[str]) -> list[str]:
    """Return a link command with one more stub, and without some of its sources."""
    arguments = [word for word in command.arguments if word not in left_out]
    # After -Xlinker, no option such as `-x cu` can make a source of it. But nvcc needs one input.
    added = [str(stub)] if left_out else ["-Xlinker", str(stub)]
    return [command.compiler, *added, *arguments]


def _read_by_linker(depfile: Path) -> set[str]:
    """Return the paths in a linker's dependency file. GNU ld does not escape spaces in them."""
    lines = os.fsdecode(depfile.read_bytes()).splitlines()
    return read_depfile(depfile) | {line.removesuffix("\\").strip() for line in lines}


def _thin_members(path: str, command: Command) -> list[str]:
    """Return the objects that a thin archive names. Any other file holds its own."""
    with Path(path).open("rb") as file:
        if file.read(7) != b"!<thin>":
            return []
    return (process.output_of(["ar", "t", path], command.environment) or "").splitlines()


def _named_files(arguments: Iterable[str]) -> set[str]:
    """Return every piece of the arguments that may be a path, as in -Wl,--script=FILE."""
    return {piece for word in arguments for piece in (word, *re.split("[,=@]", word))}


def _record(name: str, facts: Sequence[str], paths: Iterable[str], state: State) -> Record:
    """Hash a step's command, and those of the paths that are files."""
    own_texts = state.own_texts.read_bytes().split()
    command = os.fsencode(without_random_names("\0".join(facts)))
    contents = remembered(state.memos / "inputs", partial(_read, own_texts), stamps_of(paths))
    files: dict[str, str] = {}
    for path, (content_digest, _, _) in sorted(contents.items(), key=lambda pair: pair[1][0]):
        plain = without_random_names(os.path.abspath(path))  # noqa: PTH100
        files[plain] = files.get(plain, "") + content_digest  # Two names may become the same.
    marks = sorted({mark for _, its_marks, _ in contents.values() for mark in its_marks})
    has_own_text = any(text in command for text in own_texts)
    has_own_text = has_own_text or any(has for _, _, has in contents.values())
    doubt = "it is given the version or the commit" if has_own_text else ""
    return Record(name, digest(command), files, marks, doubt=doubt)


def _read(own_texts: Sequence[bytes], path: str) -> tuple[str, list[str], bool]:
    """Return a file's hash, its marks, and whether it has one of the texts."""
    if not Path(path).stat().st_size:
        return digest(b""), [], False
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        has_own_text = any(content.find(text) >= 0 for text in own_texts)
        return file_digest(path), sorted(marks_in(cast(bytes, content))), has_own_text


def _save(record: Record, marks: Iterable[str], state: State) -> None:
    for mark in marks:
        (state.steps / f"{mark}.{os.urandom(8).hex()}").write_bytes(marshal.dumps(tuple(record)))
