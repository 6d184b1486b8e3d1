"""The library that probes use.

A probe is a file in gates/ with a function `check(image, ...)`, whose further parameters are the
gate's `args`. It passes by returning a sentence on what it saw or a mapping of named numbers, or by
calling `compare` or `measure`. It fails by raising `Failed` or failing an `assert`. Anything else,
silence included, is an error.
"""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from gates.lib import readings
from imgbuild.cuda.arch import Arch
from imgbuild.gating.messages import PatchedFile

RECORDS = Path("/etc/imgbuild")
OPTIMIZE = "IMGBUILD_PYTHONOPTIMIZE"
"""Holds the image's PYTHONOPTIMIZE, which would turn off every assert of a gate."""
SECRETS = "IMGBUILD_SECRETS"
"""Names the file to which `keep_secret` adds."""

seen: list[str] = []
"""A sentence for each comparison that has passed so far."""
scores: dict[str, float] = {}
ranges: dict[str, tuple[float, float]] = {}
"""The lowest and the highest match of each number that was read with a pattern."""


class Failed(AssertionError):
    """The image is not as it should be."""


@dataclass(frozen=True)
class Image:
    """The image that the probe runs in."""

    arch: Arch
    lock: dict[str, Any]
    """The lock that it is checked against, which need not be the one inside it."""
    excluded: list[str]
    """The Python packages that the release leaves out."""
    overridden: Sequence[str] = ()
    """The Python packages whose version the release forces."""
    compiled: Sequence[str] = ()
    """What the release compiles: its sources, and each source distribution as sdist.NAME."""
    excused: Mapping[str, Mapping[str, Iterable[str]]] = field(default_factory=dict)
    """The `build.excused` of each source."""
    with_base: bool = True
    """Whether `built` includes what imgbuild compiled for the base, under another release."""
    server: str | None = None
    """The URL of a server of this image that runs elsewhere, for the gate to check."""
    limited: Sequence[str] = ()
    """The numbers that the gate has limits for."""
    api_keys: Sequence[str] = field(default=(), repr=False)
    """The keys that `server` may want, the likeliest first."""
    named_wheels: Sequence[str] = ()
    """The installed wheels that `python.packages` names."""
    gated_wheels: Sequence[str] = ()
    """The named wheels whose binaries are gated: all but torch and NVIDIA's."""
    patched_files: Sequence[PatchedFile] = ()
    """What patches change in the trees that are built. Only `identity` is given it."""
    accepted: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The release's `accept`, for the doubts that gates raise."""
    workdir: str = "/"
    command: Sequence[str] = ()
    """The entry point and its arguments."""
    has_gpu: bool = False
    """Whether this gate was given the GPU."""
    on_host: bool = False
    """Whether imgbuild runs the evaluation."""

    def built(self) -> list[Path]:
        """Return the files that the compiling stages made."""
        return [path for files in self.built_by().values() for path in files]

    def excused_in_files(self, kind: str) -> dict[Path, list[str]]:
        """Map each built file to the "targets" or "symbols" that its source excuses."""
        return {
            path: list(self.excused.get(source, {}).get(kind, ()))
            for source, files in self.built_by().items()
            for path in files
        }

    def built_by(self) -> dict[str, list[Path]]:
        """Map each compiled source to the files that it made."""
        folder = RECORDS / "built"
        names = {path.name for path in folder.iterdir()} if folder.exists() else set()
        fail_on(f"{folder} lacks the list of files of {n}" for n in self.compiled if n not in names)
        return {
            name: [Path(os.fsdecode(line)) for line in (folder / name).read_bytes().splitlines()]
            for name in sorted(names if self.with_base else self.compiled)
        }


def measure(name: str, value: float) -> None:
    """Report a number, such as a score or a speed. It is kept even if the probe then fails."""
    if isinstance(value, bool) or not math.isfinite(value):
        raise ValueError(f"{name} is {value}, and not a finite number")
    scores[name] = float(value)


def measure_in(output: str, patterns: Mapping[str, str]) -> None:
    """Report the last match of each pattern. Its other matches must be within the limits too."""
    for name, pattern in patterns.items():
        values = readings.matching(name, pattern, output)
        measure(name, values[-1])
        ranges[name] = min(values), max(values)


def shell(command: str) -> list[str]:
    """Return the arguments that run a text in a shell which stops at the first failure."""
    return ["bash", str(Path(__file__).with_name("run.sh")), command]


def ends_with(path: Path, pattern: str) -> bool:
    """Return whether a pattern, in which `*` is allowed, matches the end of a path."""
    return fnmatchcase(str(path), f"*/{pattern.lstrip('/')}")


def fail_on(faults: Iterable[str]) -> None:
    """Fail if there is a fault. The log gets all of them, and the terminal the first few."""
    if lines := list(faults):
        raise Failed("\n".join(lines))


def keep_secret(value: str) -> None:
    """Hide a value in the gate's log and result, even if the probe then crashes."""
    with Path(os.environ[SECRETS]).open("ab") as file:
        file.write(os.fsencode(value) + b"\0")


def compare(
    name: str, actual: Any, expected: Any, *, rtol: float = 0.01, atol: float = 0.01
) -> None:
    """Compare tensors or lists with a reference, and check that a wrong result would fail."""
    got = list(_numbers(actual))
    wanted = list(_numbers(expected))

    def problem(values: list[float]) -> str | None:
        if len(values) != len(wanted):
            return f"{len(values)} values where {len(wanted)} were expected"
        pairs = enumerate(zip(values, wanted, strict=True))
        wrong = [i for i, (a, b) in pairs if not abs(a - b) <= atol + rtol * abs(b)]
        if not wrong:
            return None
        example = f"at {wrong[0]}, {values[wrong[0]]:.6g} for {wanted[wrong[0]]:.6g}"
        return f"{len(wrong)} of {len(wanted)} values are wrong: {example}"

    if not wanted or not all(map(math.isfinite, wanted)):
        raise ValueError(f"{name}: the reference is empty or not finite")
    controls = {
        "zeros": [0.0] * len(wanted),
        "a NaN": [*wanted[:-1], math.nan],
        "one wrong value": [*wanted[:-1], wanted[-1] + max(map(abs, wanted)) / 2],
    }
    for wrong, values in controls.items():
        if not problem(values):
            raise ValueError(f"{name}: the comparison would accept {wrong}, so it proves nothing")
    if mismatch := problem(got):
        raise Failed(f"{name}: {mismatch}")
    largest = max(abs(a - b) for a, b in zip(got, wanted, strict=True))
    seen.append(f"{name} within {largest:.2g}")


def _numbers(values: Any) -> Iterator[float]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, Iterable):
        for value in values:
            yield from _numbers(value)
    else:
        yield float(values)
