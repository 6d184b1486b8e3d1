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
_SLOWEST_SHOWN = 3
_MIN_SECONDS_SHOWN = 10


@dataclass(frozen=True)
class Unit:
    """One run of a compiler on one source file. Its fields are the keys in profile.json."""

    name: str
    cached: bool
    seconds: float
    cpu_seconds: float
    peak_memory: int
    """The peak memory of its largest process, in bytes."""
    targets: tuple[str, ...]
    reason: str
    """Why `toolchain.retarget` left it as it was."""
    worker: str | None

    @classmethod
    def parse(cls, report: str, worker: str | None) -> "Unit":
        """Parse one tab-separated report. Raise ValueError if it is malformed."""
        name, result, elapsed, cpu, kilobytes, targets, reason = [*report.split("\t"), "", ""][:7]
        seconds = (int(elapsed) / 1000, int(cpu) / 1000)
        codes = tuple(filter(None, targets.split(",")))
        return cls(name, result == "cached", *seconds, int(kilobytes) << 10, codes, reason, worker)

    def lacks_code_for(self, gpu: Arch) -> bool:
        """Return whether it is a CUDA unit with no machine code that runs on a GPU."""
        native = (Arch.parse(t.partition("_")[2]) for t in self.targets if "compute" not in t)
        return bool(self.targets) and not any(arch.runs_on(gpu) for arch in native)

    def has_ptx_for(self, gpu: Arch) -> bool:
        ptx = (Arch.parse(target) for target in self.targets if target.startswith("compute"))
        return any(arch.compiles_for(gpu) for arch in ptx)


@dataclass
class Profile:
    """Collects the units of one build, over all its runs of BuildKit and all its workers."""

    rendering: Rendering
    store: Store
    units: dict[str, list[Unit]] = field(default_factory=lambda: defaultdict(list))
    """The units of the latest run of each compiling stage."""
    compiled: dict[tuple[str, str], list[Unit]] = field(default_factory=lambda: defaultdict(list))
    """By stage and name, the units that any run, dry run or worker of this build compiled."""
    finished: set[str] = field(default_factory=set)
    """The stages that have finished on the main builder."""

    def observer(self, worker: str | None = None) -> "Recorder":
        """Return an observer for one run of BuildKit."""
        return Recorder(self, worker)

    def known_times(self, stage: str) -> dict[str, float]:
        """Return the CPU seconds of each unit of a stage, from its last compile for this arch."""
        return dict(self.store.recall(UNIT_TIMES, self._times_key(stage)) or {})

    def report(self) -> None:
        """Save the profile of each stage that compiled, and print a summary."""
        stages = self.rendering.compile_stages
        merged = {name: self._merged(s) for name, s in stages.items() if s in self.finished}
        if not (by_source := {name: units for name, units in merged.items() if units}):
            return
        for name, units in by_source.items():
            self._remember_times(stages[name], units)
            self._summarize(name, units)
        keys = self.rendering.compile_keys
        path = self.rendering.plan.recipe.reports / "profile.json"
        sources = {}
        # Keep the earlier profile of each source whose compile is unchanged.
        with suppress(FileNotFoundError, ValueError, KeyError):
            earlier = json.loads(path.read_bytes())["sources"].items()
            sources = {name: old for name, old in earlier if old["stage_key"] == keys.get(name)}
        for name, units in by_source.items():
            sources[name] = {"stage_key": keys[name], "units": [*map(asdict, units)]}
        write(path, json.dumps({"sources": sources}, indent=2) + "\n")

    def _merged(self, stage: str) -> list[Unit]:
        """Return a stage's units, slowest first.

        A cache hit on a unit that this build compiled earlier counts as that compile.
        """
        units = []
        for unit in self.units[stage]:
            misses = self.compiled[stage, unit.name]
            units.append(misses.pop() if unit.cached and misses else unit)
        seen = {unit.name for unit in units}
        for (owner, name), misses in self.compiled.items():
            if owner == stage and name not in seen and misses and not misses[0].targets:
                units.append(misses[0])  # A hit on a host unit is too quick to be reported.
        return sorted(units, key=lambda unit: -unit.cpu_seconds)

    def _times_key(self, stage: str) -> object:
        return [stage, self.rendering.plan.lock.cuda_arch]

    def _remember_times(self, stage: str, units: list[Unit]) -> None:
        """Store the units' times. A unit from the cache keeps its earlier time."""
        known = self.known_times(stage)
        times = {unit.name: known[unit.name] for unit in units if unit.name in known}
        times |= _cpu_times(unit for unit in units if not unit.cached)
        self.store.remember(UNIT_TIMES, self._times_key(stage), times)

    def _summarize(self, source: str, units: list[Unit]) -> None:
        """Print a source's slowest units, and warn of those with no machine code for the GPU."""
        compiled = [unit for unit in units if not unit.cached]
        if not compiled:
            return
        counts = f"{plural(len(compiled), 'unit')} compiled in {_cpu_total(compiled)} of CPU"
        events.note(f"{source}: {counts}, {len(units) - len(compiled)} from the cache")
        for unit in compiled[:_SLOWEST_SHOWN]:
            if unit.cpu_seconds >= _MIN_SECONDS_SHOWN:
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
                f"{source}: {_cpu_total(lacking)} went into {plural(len(lacking), 'unit')} with no "
                f"machine code for {gpu}: {some([_describe(unit) for unit in lacking])}. {advice}",
            )


class Recorder(Observer):
    """Adds the units that one run of BuildKit reports to a profile."""

    def __init__(self, profile: Profile, worker: str | None) -> None:
        super().__init__(worker)
        self.profile = profile
        self.seen: dict[str, list[Unit]] = {}
        self.expected: dict[str, dict[str, float]] = {}

    def unit(self, stage: StageName, report: str) -> None:
        with suppress(ValueError):  # The line is mixed with another program's output.
            unit = Unit.parse(report, self.worker)
            self.seen.setdefault(stage, []).append(unit)
            # These stages only fill the cache, so their units count towards the real compile.
            if stage.part in (Part.SHARE, Part.DRY_RUN):
                stage = stage.with_part(Part.NATIVE)
            else:
                self.profile.units[stage] = self.seen[stage]
            if not unit.cached:
                self.profile.compiled[stage, unit.name].append(unit)

    def finished(self, stage: str) -> None:
        if not self.worker:
            self.profile.finished.add(stage)

    def fraction_done(self, stage: str) -> float | None:
        """Return the share of a stage's known CPU time that its finished units make up."""
        builds = self.profile.rendering.plan.builds
        if any(build.published and build.native_stage == stage for build in builds):
            return None  # The known times include those of the units that are now left out.
        if stage not in self.expected:
            self.expected[stage] = self.profile.known_times(stage)
        times = self.expected[stage]
        names = {unit.name for unit in self.seen.get(stage, ())}
        seconds_done = sum(times.get(name, 0) for name in names)
        return seconds_done / sum(times.values()) if seconds_done else None


def _cpu_times(units: Iterable[Unit]) -> dict[str, float]:
    """Return the CPU seconds of each file. The times of a file that is compiled twice add up."""
    times: Counter[str] = Counter()
    for unit in units:
        times[unit.name] += round(unit.cpu_seconds * 1000)
    return {name: total / 1000 for name, total in times.items()}


def _cpu_total(units: list[Unit]) -> str:
    return duration(sum(unit.cpu_seconds for unit in units))


def _describe(unit: Unit) -> str:
    return f"{PurePosixPath(unit.name).name} ({unit.reason or ' '.join(unit.targets)})"
