"""Every measurement of one image, from all machines."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

from imgbuild.core.hashing import digest
from imgbuild.image.receipt import FAILURES, Gpu, Result
from imgbuild.image.record import Record, one_of_each, time_after
from imgbuild.recipe.model import Model

Gpus = tuple[Gpu | None, ...]
"""The GPU of a gate that uses one, or that of each node of a cluster."""

_REPEATS_KEPT = 2  # The latest may be withdrawn, if a shortage turns out to explain it.


class Measurement(Model):
    """One run of one gate, and how it was last judged."""

    result: Result
    method: str = ""
    """A digest of the gate's definition, without its limits."""
    files: dict[str, str] = {}
    """The mounted files and the scripts that the gate names, by digests."""
    code: str = ""
    """A digest of the other code that the probe could use."""
    gpus: Gpus | None = ()
    """None if an older store did not record them."""
    began: int = 0
    """When the command began that ran it."""
    ended: int = 0
    summary: str | None = None
    """What the probe said, if it passed. Then only the limits decide the result."""
    ranges: dict[str, tuple[float, ...]] = {}
    limits: str = ""
    """A digest of the limits that it was judged by."""
    judged: int = 0
    is_baseline: bool = False
    """It has passed its limits, and was not a repeat that was held to the image's own number."""

    @property
    def gate(self) -> str:
        return self.result.gate

    @property
    def key(self) -> tuple[int, int, str, str]:
        return self.ended, self.began, self.gate, self.method

    @property
    def has_run(self) -> bool:
        return self.result.state != "not-run"

    @property
    def has_failed(self) -> bool:
        return self.result.state in FAILURES

    @property
    def is_complete(self) -> bool:
        """Its probe passed, so it can be judged again by other limits."""
        return self.summary is not None

    def supersedes(self, other: "Measurement") -> bool:
        """Return whether this began after another ended. Runs at the same time both count."""
        return self.began > other.ended

    def ran_on(self, gpus: Gpus, *, same_image: bool) -> bool:
        """Return whether it ran on these models and drivers. Two GPUs of one model are alike."""
        if self.gpus is None:
            return not same_image
        return _kinds(self.gpus, same_image) == _kinds(gpus, same_image)

    def public(self) -> Self:
        private = {"detail": "", "log": None, "report": None}
        gpus = self.gpus and tuple(gpu and gpu.model_copy(update={"uuid": ""}) for gpu in self.gpus)
        fields = {"result": self.result.model_copy(update=private), "gpus": gpus}
        return self.model_copy(update=fields | {"summary": "" if self.is_complete else None})


class Results(Record):
    KIND: ClassVar[str] = "results"
    measurements: tuple[Measurement, ...] = ()
    """The oldest first."""
    damaged: int = 0
    """When a copy was found damaged. It may have held a failure, so only later passes count."""

    def adding(self, *measurements: Measurement) -> Self:
        return self.joined(type(self)(subject=self.subject, measurements=measurements))

    def joined(self, other: Self) -> Self:
        damaged = max(self.damaged, other.damaged)
        both = (*self.measurements, *other.measurements)
        unique = one_of_each(both, lambda one: one.key, lambda one: one.judged)
        trusted = [
            one
            for one in unique
            if one.began >= damaged or (one.has_failed and not one.is_complete)
        ]
        kept = sorted(_without_old_repeats(trusted), key=lambda one: one.key)
        return type(self)(subject=self.subject, measurements=tuple(kept), damaged=damaged)

    def public(self) -> Self:
        return self.model_copy(
            update={"measurements": tuple(m.public() for m in self.measurements)}
        )

    def after_damage(self) -> Self:
        return self.joined(type(self)(subject=self.subject, damaged=self.now()))

    def now(self) -> int:
        """Return a time after all that this record knows."""
        times = (max(one.ended, one.judged) for one in self.measurements)
        return time_after([self.damaged, *times])

    def of_gate(self, name: str) -> list[Measurement]:
        return [one for one in self.measurements if one.gate == name]

    def latest(self) -> list[Measurement]:
        """Return each gate's runs that no later run has superseded, whatever their definition."""
        names = dict.fromkeys(one.gate for one in self.measurements)
        return [one for name in names for one in latest_of(self.of_gate(name))]

    def scores(self) -> dict[str, dict[str, float]]:
        """Return the numbers that each gate last measured."""
        complete = (one for one in self.measurements if one.is_complete and one.result.scores)
        return {one.gate: one.result.scores for one in complete}


def latest_of(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Return the runs that no other has superseded. A gate that did not run supersedes nothing."""
    runs = [one for one in measurements if one.has_run]
    return [one for one in runs if not any(other.supersedes(one) for other in runs)]


def described(gpus: Gpus) -> str:
    """Return some GPUs and their drivers for a message."""
    names = (f"{gpu.name} with driver {gpu.driver}" if gpu else "no GPU" for gpu in gpus)
    return " and ".join(dict.fromkeys(names))


def _kinds(gpus: Gpus, with_library: bool) -> list[tuple[str, ...]]:
    """The CUDA library after the kernel's version may be the image's own, as with cuda-compat."""
    return sorted(
        (gpu.name, gpu.capability, gpu.driver if with_library else gpu.driver.partition(" ")[0])
        if gpu
        else ()
        for gpu in gpus
    )


def _without_old_repeats(measurements: Iterable[Measurement]) -> Iterable[Measurement]:
    """Leave out the runs that can no longer decide anything, so a nightly `verify` adds no size."""
    repeats = defaultdict(list)
    for one in measurements:
        setting = one.gate, one.method, one.files, one.code, _kinds(one.gpus or (), True)
        repeats[digest(setting, one.has_run, one.is_baseline)].append(one)
    for runs in repeats.values():
        for one in runs:
            if sum(other.supersedes(one) for other in runs) < _REPEATS_KEPT:
                yield one
