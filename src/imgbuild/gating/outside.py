"""The default gates for an image that has no Python to run their probes.

gates/lib/outside.sh reads the image with bash, which every base has, and this module checks it.
"""

import io
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO, NamedTuple

from imgbuild.core.display import plural
from imgbuild.core.errors import CheckFailed
from imgbuild.cuda import elf, fatbin, ldd
from imgbuild.cuda.arch import Arch
from imgbuild.cuda.verdict import Binary, judge
from imgbuild.engine import files
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.transport import last_line
from imgbuild.gating.messages import Order, ProbeOutcome
from imgbuild.gating.payload import Payload
from imgbuild.recipe.lock import IN_IMAGE, Lock
from imgbuild.recipe.release import Release
from imgbuild.recipe.source import Excused

_LISTS = "/etc/imgbuild/built"
_BASH = ("/bin/bash", "-p", "-c")  # -p keeps the image's BASH_ENV out.


class _Built(NamedTuple):
    """A built file that may hold code, or whose `problem` is that it cannot be read."""

    path: str
    units: Sequence[fatbin.Unit] = ()
    linkage: elf.Linkage | None = None
    is_extension: bool = False
    problem: str = ""


@dataclass(frozen=True)
class Outside:
    engine: Engine
    image: Image
    release: Release
    lock: Lock
    payload: Payload

    def check(self, order: Order) -> ProbeOutcome:
        checks: dict[str, Callable[..., str]] = {
            "identity": self._identity,
            "arch": self._arch,
            "symbols": self._symbols,
            "built_imports": self._built_imports,
            "entrypoint": self._entrypoint,
        }
        try:
            return ProbeOutcome(order.gate, "pass", checks[order.probe](**order.args))
        except CheckFailed as failure:
            return ProbeOutcome(order.gate, "fail", failure.message)

    def _identity(self) -> str:
        problems = [one.problem for one in self._built if one.problem.endswith(" is missing")]
        [inside] = files.read(self.engine, self.image, IN_IMAGE)
        if json.loads(inside or "{}") != self.lock.plain():
            problems.append("the lock inside the image is not the release's")
        for path, actual in self._pairs("hashes", self.lock.files):
            pin = self.lock.files[path]
            if actual != pin.sha256 + ("x" if pin.executable else "-"):
                problems.append(f"{path} is not the locked {pin.origin}")
        _fail_on(problems)
        count = len(self._sources) + len(self.lock.files)
        return f"the lock is the release's, and all {count:,} files are there"

    def _arch(self, contains: Sequence[str] = (), excused: Mapping[str, str] = {}) -> str:
        binaries = [Binary(b.path, b.units, self._excused(b.path).targets) for b in self._built]
        problems, counts = judge(Arch.parse(self.lock.cuda_arch), binaries, contains, excused)
        _fail_on([*(one.problem for one in self._built if one.problem), *problems])
        return counts

    def _symbols(self, allow: Sequence[str] = ()) -> str:
        # A program for another machine is only data.
        ours = {
            one.path: one.linkage
            for one in self._built
            if one.linkage
            and (one.linkage.machine == elf.MACHINES[self.lock.platform] or _is_library(one.path))
        }
        problems = [one.problem for one in self._built if one.problem]
        for path, output in self._pairs("links", ours):
            names = [*ldd.missing_libraries(output), *ldd.missing_symbols(output, path)]
            allowed = (*allow, *self._excused(path).symbols)
            problems += [
                f"{path}: {n} is not found" for n in names if not ldd.is_provided(n, allowed)
            ]
            if not names and "ldd: status" in output:
                problems.append(f"ldd cannot read {path}: {output.strip().splitlines()[0]}")
        public = {
            linkage.soname or PurePosixPath(path).name: path
            for path, linkage in ours.items()
            if _is_library(path) and ldd.is_in_a_system_folder(path)
        }
        fields = [
            field
            for soname, path in public.items()
            if not ldd.is_provided(soname, allow)
            for field in (soname, path)
        ]
        problems += [
            f"we built {path}, but a program that asks for it by name loads {other}"
            for path, other in self._pairs("sonames", fields)
        ]
        _fail_on(problems)
        return f"all symbols resolve in {plural(len(ours), 'file')}"

    def _built_imports(self) -> str:
        cause = "is a Python extension, and the image has no Python 3.10 or later to import it"
        _fail_on(f"{one.path} {cause}" for one in self._built if one.is_extension)
        return "the image has no Python, and nothing to import"

    def _entrypoint(self) -> str:
        command = [self.image.workdir or "/", *self.image.entrypoint, *self.image.cmd]
        result = self.engine.run(self.image.id, self._script("entrypoint.sh", *command))
        if not result.ok:
            raise CheckFailed(
                result.text or f"its container does not start: {last_line(result.err)}"
            )
        return result.text

    @cached_property
    def _sources(self) -> dict[str, str]:
        """Map each built file to its source."""
        names = list(self.release.builds)
        lists = files.read(self.engine, self.image, *(f"{_LISTS}/{name}" for name in names))
        pairs = list(zip(names, lists, strict=True))
        _fail_on(f"{_LISTS} lacks the list of files of {n}" for n, text in pairs if text is None)
        return {os.fsdecode(path): n for n, text in pairs for path in (text or b"").splitlines()}

    def _excused(self, path: str) -> Excused:
        return self.release.builds[self._sources[path]].excused

    @cached_property
    def _built(self) -> list[_Built]:
        built = []
        with tempfile.TemporaryFile() as output:
            self._query("binaries", self._sources, output)
            while path := _field(output):
                size = _field(output)
                if size == "missing":
                    built.append(
                        _Built(path, problem=f"{path} of {self._sources[path]} is missing")
                    )
                else:
                    built.append(_examine(path, output.read(int(size))))
        return built

    def _pairs(self, subcommand: str, fields: Iterable[str]) -> Iterator[tuple[str, str]]:
        with tempfile.TemporaryFile() as output:
            self._query(subcommand, fields, output)
            while path := _field(output):
                yield path, _field(output)

    def _query(self, subcommand: str, fields: Iterable[str], output: IO[bytes]) -> None:
        if feed := b"".join(os.fsencode(field) + b"\0" for field in fields):
            options = ["--network=none", "--user=0", "--workdir=/"]
            command = self._script("outside.sh", subcommand)
            result = self.engine.run(self.image.id, command, options, feed=feed, stdout=output)
            if not result.ok:
                raise CheckFailed(f"the image's files cannot be read: {last_line(result.err)}")
            output.seek(0)

    def _script(self, name: str, *arguments: str) -> list[str]:
        return [*_BASH, self.payload.code[f"gates/lib/{name}"].decode(), name, *arguments]


def _examine(path: str, content: bytes) -> _Built:
    file = io.BytesIO(content)
    name = PurePosixPath(path).name
    has_init = f"PyInit_{name.partition('.')[0]}\0".encode() in content
    is_extension = has_init and bool(re.search(r"-packages/.*\.so$", path))
    try:
        return _Built(path, fatbin.units(file), elf.linkage(file), is_extension)
    except elf.Damaged as damage:
        return _Built(path, problem=f"{path} cannot be read: {damage}")


def _is_library(path: str) -> bool:
    return ".so" in PurePosixPath(path).suffixes


def _field(file: IO[bytes]) -> str:
    return os.fsdecode(b"".join(iter(lambda: file.read(1).strip(b"\0"), b"")))


def _fail_on(problems: Iterable[str]) -> None:
    if message := "\n".join(dict.fromkeys(problems)):
        raise CheckFailed(message)
