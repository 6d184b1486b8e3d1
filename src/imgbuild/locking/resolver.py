"""One pass over all the inputs of a release: a new lock, and all that stands in its way."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from imgbuild import process
from imgbuild.context import Job
from imgbuild.errors import Lacking
from imgbuild.findings import Faults, Finding, Findings
from imgbuild.locking.projects import Buildable, buildable
from imgbuild.locking.python import lock_python
from imgbuild.packages.apt import Apt
from imgbuild.packages.base import check_platform, pin_base
from imgbuild.recipe.lock import FORMAT, AptPins, BasePin, Lock, OverlayPin, PythonPins
from imgbuild.sources.overlay import prepare_overlay, read_installed
from imgbuild.sources.remotes import Remotes
from imgbuild.sources.resolver import Preparation, PreparedSource, Trees
from imgbuild.sources.tree import Tree
from imgbuild.sources.watch import watch_refs
from imgbuild.text import plural
from imgbuild.verify import probes


@dataclass(frozen=True)
class Prepared:
    findings: tuple[Finding, ...]
    lock: Lock | None
    """As much of it as could be worked out; None if even the base could not."""
    sources: Mapping[str, PreparedSource]
    built: Mapping[str, Buildable]
    overlays: Mapping[str, Trees] = field(default_factory=dict)

    @property
    def is_sound(self) -> bool:
        return not any(finding.level == "error" for finding in self.findings)

    def sound_lock(self) -> Lock:
        if not (self.lock and self.is_sound):
            raise Faults(self.findings)
        return self.lock

    def overlay_changes(self, name: str) -> Tree:
        trees = self.overlays[name]
        return trees.result.only(set(trees.result.changes_from(trees.unpatched)))


class Survey:
    """Each part goes as far as it can without those that failed, so that one run finds all."""

    def __init__(self, job: Job, remotes: Remotes, update: Collection[str]) -> None:
        self.job, self.remotes, self.update = job, remotes, update
        self.found = Findings()
        self.sources: dict[str, PreparedSource] = {}
        self.built: dict[str, Buildable] = {}
        self.base: BasePin | None = None
        self.apt: AptPins | None = None

    def run(self, *, watch: bool) -> Prepared:
        job, release, found = self.job, self.job.release, self.found
        tasks: list[Callable[[], None]] = [partial(self._source, name) for name in release.sources]
        process.parallel(lambda task: task(), [self._system, *tasks])
        for name, gate in job.recipe.gates.items():
            found.attempt(f"gate {name}", partial(probes.arguments, job.recipe, name, gate))
        overlays = self._overlays()
        python = self._python()

        pins = {name: (self.built.get(name) or source).pin for name, source in self.sources.items()}
        if watch and not job.offline:
            watch_refs(job.recipe, pins, self.remotes, found)
        trees = {name: trees for name, (_, trees) in overlays.items()}
        if not self.base:
            return Prepared(found.all(), None, self.sources, self.built, trees)
        lock = Lock(
            format=FORMAT,
            release=job.recipe.name,
            platform=release.platform,
            cuda_arch=release.cuda_arch,
            base=self.base,
            sources=dict(sorted(pins.items())),
            overlay={name: pin for name, (pin, _) in overlays.items()},
            python=python,
            apt=self.apt,
        )
        return Prepared(found.all(), lock, self.sources, self.built, trees)

    def _source(self, name: str) -> None:
        job, found = self.job, self.found
        locked = job.locked.sources.get(name) if job.locked and name not in self.update else None
        preparation = Preparation(job.recipe, name, locked, self.remotes, found)
        if source := found.attempt(name, preparation.source):
            self.sources[name] = source
            work = partial(buildable, job.recipe, name, source, found)
            if name in job.release.builds and (built := found.attempt(name, work)):
                self.built[name] = built

    def _system(self) -> None:
        self.base = self.found.attempt("base", self._base)
        if self.base:
            self.apt = self.found.attempt("apt", partial(self._apt, self.base))

    def _base(self) -> BasePin:
        job, platform = self.job, self.job.release.platform
        locked = job.locked if "base" not in self.update else None
        base = pin_base(job.release, locked, job.engine)
        try:
            if not (locked and (locked.base, locked.platform) == (base, platform)):
                check_platform(base, platform, job.engine)
        except Lacking as error:
            self.found.warn("base", f"its platform was not checked: {error.message}")
        else:
            kind = "digest" if base.digest else "local image"
            self.found.ok("base", f"{base.image}, {kind} {base.key[:12]}")
        return base

    def _apt(self, base: BasePin) -> AptPins | None:
        job = self.job
        locked = job.locked.apt if job.locked and "apt" not in self.update else None
        if not (apt := Apt(job.recipe, base, job.engine).lock(locked)):
            return None
        live = "the live mirror, which drops old versions"
        archive = "the snapshot" if job.release.apt.snapshot else live
        self.found.ok("apt", f"{plural(len(apt.packages), 'package')}, from {archive}")
        if apt.replaces:
            upgrades = f"upgrades {', '.join(apt.replaces)} of the base"
            advice = "A snapshot of the base's own date avoids that."
            self.found.warn("apt", f"{upgrades}, so one layer may differ between engines", advice)
        return apt

    def _overlays(self) -> dict[str, tuple[OverlayPin, Trees]]:
        job, base, found = self.job, self.base, self.found
        if not (job.release.overlay and base):
            return {}
        packages = job.release.overlay.packages

        def prepare(name: str) -> tuple[OverlayPin, Trees]:
            installed = read_installed(job.recipe, name, base, job.engine, self.remotes.objects)
            return prepare_overlay(job.recipe, name, packages[name], installed, self.sources, found)

        attempts = {name: found.attempt(name, partial(prepare, name)) for name in packages}
        return {name: overlay for name, overlay in attempts.items() if overlay}

    def _python(self) -> PythonPins | None:
        job, python = self.job, self.job.release.python
        if not python:
            return None
        absent = sorted(job.release.builds.keys() - self.built.keys())
        if absent and any(finding.exit_code == Lacking.exit_code for finding in self.found.all()):
            self.found.warn("python", f"not resolved, for want of {', '.join(absent)}")
            return None
        built = {name: self.built[name] for name in job.release.builds if name in self.built}
        work = partial(lock_python, job, python, built, self.base, self.update, self.found)
        return self.found.attempt("python", work)
