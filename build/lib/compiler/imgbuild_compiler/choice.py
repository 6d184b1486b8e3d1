"""Chooses the libraries to take from a published wheel. See docs/explanation/caching.md."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from .survey import Inputs, Survey


class Published(NamedTuple):
    """A library or program of the wheel, as imgbuild has described it."""

    obstacle: str
    """Why it cannot be used, whatever its inputs are."""
    native_units: int
    """How many of its CUDA units have machine code for the GPU."""
    needs: list[str]
    """The other libraries of the wheel that it links."""
    digest: str


class Choice(NamedTuple):
    reused: list[str]
    compiled: dict[str, str]
    """The reason for each library that is compiled."""
    not_needed: list[str]
    """The marks of the steps that only the reused libraries need."""


def choose(
    ours: Survey,
    reference: Mapping[str, Inputs] | None,
    wheel: Mapping[str, Published],
    native_targets: Collection[str],
) -> Choice:
    """Return the origin of each library of our dry run.

    `reference` has the libraries of the dry run of the wheel's commit, or is None if its tree is
    the same as ours. `native_targets` name the machine code that runs on the GPU.
    """
    # A link that was not recorded may have read a stub, and nothing would show it.
    prebuilt = {name for name in wheel if ours.digests.get(name) == wheel[name].digest}
    built = ours.binaries - prebuilt
    untraced = sorted(name for name in built if not ours.is_traced(name))
    compiled = {}
    for name in sorted(built):
        if ours.has_used_a_stub:
            compiled[name] = "the build runs or reads what it has linked"
        elif untraced:
            compiled[name] = f"the link of {Path(untraced[0]).name} cannot be followed"
        elif reason := _unfit(name, ours, wheel, native_targets) or _changed(name, ours, reference):
            compiled[name] = reason

    while True:
        reused = sorted(built - compiled.keys())
        for_reused = ours.closure(mark for name in reused for mark in ours.marks[name])
        # Any other file or link may need some of those steps.
        others = [mark for name in ours.marks.keys() - reused for mark in ours.marks[name]]
        needed = ours.closure([*others, *(ours.records.keys() - for_reused)])
        # Libraries that link one another must have one origin.
        tied = {}
        for name in reused:
            if missing := sorted({*wheel[name].needs} - {*reused} - prebuilt):
                tied[name] = f"the wheel's copy links the wheel's {Path(missing[0]).name}"
            elif ours.marks[name] <= needed:
                tied[name] = "something that is compiled links it"
        if not tied:
            return Choice(reused, compiled, sorted(for_reused - needed))
        compiled |= tied


def _unfit(
    name: str, ours: Survey, wheel: Mapping[str, Published], native_targets: Collection[str]
) -> str:
    """Return why the wheel has no library that can stand for ours, or an empty string."""
    if name not in wheel:
        return "the wheel does not have it"
    # A wheel for other GPUs may lack the kernels that a build adds only for this one.
    targets = (step.targets.split(",") for step in ours.steps_in(name))
    native_units = sum(any(target in native_targets for target in each) for each in targets)
    if not wheel[name].obstacle and native_units > wheel[name].native_units:
        counts = f"{wheel[name].native_units} of its units, and this build in {native_units}"
        return f"the wheel has machine code for the GPU in {counts}"
    return wheel[name].obstacle


def _changed(name: str, ours: Survey, reference: Mapping[str, Inputs] | None) -> str:
    """Return how a library's inputs differ from the reference's, or an empty string."""
    if step := next((step for step in ours.steps_for(name) if step.doubt), None):
        return f"{step.name} cannot be compared: {step.doubt}"
    if reference is None:
        return ""
    if name not in reference:
        return "the dry run of the wheel's commit did not make it"
    mine, theirs = ours.inputs_of(name), reference[name]

    def rank(item: str) -> tuple[bool, bool, bool, str]:
        """A changed source explains the most. Stubs and commands often differ because of it."""
        is_made = item.endswith((".o", ".a", ".so"))
        return is_made, not item.startswith("/"), item not in mine or item not in theirs, item

    first = min((item for item, _ in mine.items() ^ theirs.items()), default="", key=rank)
    return first and f"{first.removeprefix('/src/')} differs"
