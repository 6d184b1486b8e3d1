"""The compile profile: what each unit cost, as the compiler wrapper's profile.py reports it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import PurePosixPath

from imgbuild.core import events
from imgbuild.core.display import duration, plural, size, some
from imgbuild.core.files import write
from imgbuild.core.warning_kinds import Warn
from imgbuild.cuda.arch import Arch
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.progress import Observer
from imgbuild.recipe.stage_name import Part, StageName
from imgbuild.store.records import Durable
from imgbuild.store.store import Store

UNIT_TIMES = Durable("unit-times", dict[str, float])
_SLOWEST = 3
_WORTH_NAMING = 10  # Seconds.


@dataclass(frozen=True)
class Unit:
    name: str
    cached: bool
    seconds: float
    cpu_seconds: float
    peak_memory: int
    """That of its largest process, in bytes."""
    targets: tuple[str, ...]
    reason: str
    """Why `toolchain.retarget` left it as it was."""
    worker: str | None

    @classmethod
    def parse(cls, report: str, worker: str | None) -> "Unit":
        name, result, elapsed, cpu, kilobytes, targets, reason = [*report.split("\t"), "", ""][:7]
        seconds = (int(elapsed) / 1000, int(cpu) / 1000)
        codes = tuple(filter(None, targets.split(",")))
        return cls(name, result == "cached", *seconds, int(kilobytes) << 10, codes, reason, worker)

    def lacks_code_for(self, gpu: Arch) -> bool:
        native = (Arch.parse(t.partition("_")[2]) for t in self.targets if "compute" not in t)
        return bool(self.targets) and not any(arch.runs_on(gpu) for arch in native)

    def has_ptx_for(self, gpu: Arch) -> bool:
        ptx = (Arch.parse(target) for target in self.targets if target.startswith("compute"))
        return any(arch.compiles_for(gpu) for arch in ptx)


@dataclass
class Profile:
    rendering: Rendering
    store: Store
    units: dict[str, list[Unit]] = field(default_factory=lambda: defaultdict(list))
    """Those of the latest run of each compiling stage."""
    ahead: dict[tuple[str, str], list[Unit]] = field(default_factory=lambda: defaultdict(list))
    """Those that were compiled into the cache before that run, by stage and name."""
    finished: set[str] = field(default_factory=set)

    def observer(self, worker: str | None = None) -> "Recorder":
        """For one run of BuildKit."""
        return Recorder(self, worker)

    def known_times(self, stage: str) -> dict[str, float]:
        """The CPU seconds of each unit of a stage, when it was last compiled for this arch."""
        return dict(self.store.recall(UNIT_TIMES, self._times_key(stage)) or {})

    def report(self) -> None:
        """Save the profile of each stage that compiled, and print a summary."""
        stages = self.rendering.compile_stages
        done = {name: self._merged(s) for name, s in stages.items() if s in self.finished}
        if not (done := {name: units for name, units in done.items() if units}):
            return
        for name, units in done.items():
            self._remember_times(stages[name], units)
            self._summarize(name, units)
        keys = self.rendering.compile_keys
        path = self.rendering.plan.recipe.reports / "profile.json"
        sources = {}
        with suppress(FileNotFoundError, ValueError, KeyError):
            earlier = json.loads(path.read_bytes())["sources"].items()
            sources = {name: old for name, old in earlier if old["stage_key"] == keys.get(name)}
        for name, units in done.items():
            sources[name] = {"stage_key": keys[name], "units": [*map(asdict, units)]}
        write(path, json.dumps({"sources": sources}, indent=2) + "\n")

    def _merged(self, stage: str) -> list[Unit]:
        """Slowest first. A cache hit on a unit that this build compiled counts as that compile."""
        units = []
        for unit in self.units[stage]:
            ahead = self.ahead[stage, unit.name]
            units.append(ahead.pop() if unit.cached and ahead else unit)
        seen = {unit.name for unit in units}
        for (owner, name), ahead in self.ahead.items():
            if owner == stage and name not in seen and ahead and not ahead[0].targets:
                units.append(ahead[0])  # A hit on a host unit is too quick to be reported.
        return sorted(units, key=lambda unit: -unit.cpu_seconds)

    def _times_key(self, stage: str) -> object:
        return [stage, self.rendering.plan.lock.cuda_arch]

    def _remember_times(self, stage: str, units: list[Unit]) -> None:
        known = self.known_times(stage)
        times = {unit.name: known[unit.name] for unit in units if unit.name in known}
        times |= _times(unit for unit in units if not unit.cached)
        self.store.remember(UNIT_TIMES, self._times_key(stage), times)

    def _summarize(self, source: str, units: list[Unit]) -> None:
        compiled = [unit for unit in units if not unit.cached]
        if not compiled:
            return
        counts = f"{plural(len(compiled), 'unit')} compiled in {_total(compiled)} of CPU"
        events.note(f"{source}: {counts}, {len(units) - len(compiled)} from the cache")
        for unit in compiled[:_SLOWEST]:
            if unit.cpu_seconds >= _WORTH_NAMING:
                cost = f"{duration(unit.cpu_seconds):>7} {size(unit.peak_memory):>8}"
                events.note(f"  {cost}  {unit.name}")
        gpu = Arch.parse(self.rendering.plan.lock.cuda_arch)
        release = self.rendering.plan.recipe.release
        excused = release.builds[source].excused.targets if source in release.builds else {}
        foreign = (unit for unit in compiled if unit.lacks_code_for(gpu))
        if lacking := [unit for unit in foreign if not set(unit.targets) <= excused.keys()]:
            advice = "Leave them out, or compile them for this GPU."
            if not release.toolchain.retarget and any(unit.has_ptx_for(gpu) for unit in lacking):
                advice = "Leave them out, or set 'toolchain.retarget: true' to assemble their PTX."
            events.warn(
                Warn.SLOWER,
                f"{source}: {_total(lacking)} went into {plural(len(lacking), 'unit')} with no "
                f"machine code for {gpu}: {some([_described(unit) for unit in lacking])}. {advice}",
            )


class Recorder(Observer):
    def __init__(self, profile: Profile, worker: str | None) -> None:
        super().__init__(worker)
        self.profile = profile
        self.seen: dict[str, list[Unit]] = {}
        self.expected: dict[str, dict[str, float]] = {}

    def unit(self, stage: StageName, report: str) -> None:
        with suppress(ValueError):  # The line is mixed with another program's output.
            unit = Unit.parse(report, self.worker)
            self.seen.setdefault(stage, []).append(unit)
            if stage.part in (Part.SHARE, Part.DRY_RUN):
                stage = stage.with_part(Part.NATIVE)
            else:
                self.profile.units[stage] = self.seen[stage]
            if not unit.cached:
                self.profile.ahead[stage, unit.name].append(unit)

    def finished(self, stage: str) -> None:
        if not self.worker:
            self.profile.finished.add(stage)

    def fraction_done(self, stage: str) -> float | None:
        if stage not in self.expected:
            self.expected[stage] = self.profile.known_times(stage)
        times = self.expected[stage]
        done = sum(times.get(name, 0) for name in {unit.name for unit in self.seen.get(stage, ())})
        return done / sum(times.values()) if done else None


def _times(units: Iterable[Unit]) -> dict[str, float]:
    """A file that is compiled twice counts once, with both times."""
    times: Counter[str] = Counter()
    for unit in units:
        times[unit.name] += round(unit.cpu_seconds * 1000)
    return {name: total / 1000 for name, total in times.items()}


def _total(units: list[Unit]) -> str:
    return duration(sum(unit.cpu_seconds for unit in units))


def _described(unit: Unit) -> str:
    return f"{PurePosixPath(unit.name).name} ({unit.reason or ' '.join(unit.targets)})"
