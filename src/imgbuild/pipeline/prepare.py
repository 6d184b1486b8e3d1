"""Everything that can be known without building: a new lock, and all that stands in its way."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from imgbuild import events, process
from imgbuild.errors import BadInput, CheckFailed, Lacking, did_you_mean
from imgbuild.findings import Faults, Finding, Findings
from imgbuild.packages.apt import Apt, archive_settings
from imgbuild.packages.base import check_platform, pin_base
from imgbuild.pipeline.job import Job
from imgbuild.pipeline.projects import Buildable, buildable
from imgbuild.pipeline.python import lock_python
from imgbuild.recipe.lock import FORMAT, AptPins, BasePin, Lock, OverlayPin, PythonPins
from imgbuild.reports.changes import compare_locks
from imgbuild.sources.objects import Objects
from imgbuild.sources.overlay import prepare_overlay, read_installed
from imgbuild.sources.prepare import Preparation, PreparedSource, Trees
from imgbuild.sources.remotes import Remotes
from imgbuild.sources.tree import Tree
from imgbuild.sources.watch import watch_refs
from imgbuild.stages.plan import Plan, Split
from imgbuild.store.files import write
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


def remotes_of(job: Job) -> Remotes:
    return Remotes(Objects(job.store), job.recipe.workspace.root, offline=job.offline)


def prepare(job: Job, *, update: Collection[str] = (), watch: bool = False) -> Prepared:
    """`update` names entries of the lock to work out afresh; `watch` also looks for moved refs."""
    known = [
        "base",
        "apt",
        "python",
        *job.release.sources,
        *(job.locked.wheels if job.locked else ()),
    ]
    for name in set(update) - set(known):
        raise BadInput(f"the lock has nothing called '{name}' to update", did_you_mean(name, known))
    return _Survey(job, remotes_of(job), update).run(watch=watch)


def check(job: Job, *, frozen: bool, watch: bool = False) -> tuple[Finding, ...]:
    """With `frozen`, a lock that is not up to date is a fault too."""
    with job.store.locked("store", shared=True, waiting="waiting for gc"):
        prepared, found = prepare(job, watch=watch), Findings()
    if frozen and prepared.is_sound:
        found.attempt("lock", partial(keep_lock, job, prepared.sound_lock(), frozen=True))
    return prepared.findings + found.all()


def relock(job: Job, *, update: Collection[str] = (), frozen: bool = False) -> Lock:
    return locked_plan(job, prepare(job, update=update), frozen=frozen).lock


def locked_plan(job: Job, prepared: Prepared, *, frozen: bool) -> Plan:
    """Go on from a preparation: stop at its faults, mention its warnings, and keep its lock."""
    plan = plan_of(job, prepared)
    for finding in prepared.findings:
        if finding.level == "warning":
            events.warn(f"{finding.subject}: {finding.detail}")
        elif finding.subject == "apt":
            events.note(f"apt: {finding.detail}")
    keep_lock(job, plan.lock, frozen=frozen)
    return plan


def prepare_source(job: Job, name: str) -> tuple[PreparedSource | None, tuple[Finding, ...]]:
    """One source alone, which needs neither engine nor index."""
    found, locked = Findings(), job.locked.sources.get(name) if job.locked else None
    source = found.attempt(
        name, Preparation(job.recipe, name, locked, remotes_of(job), found).source
    )
    return source, found.all()


def plan_of(job: Job, prepared: Prepared) -> Plan:
    splits = {
        name: Split(source.folders, source.parts.python.hash, source.parts.patched.hash)
        for name, source in prepared.built.items()
        if source.folders
    }
    overlays = {name: prepared.overlay_changes(name).hash for name in prepared.overlays}
    return Plan(job.recipe, prepared.sound_lock(), splits, overlays, archive_settings(job.recipe))


def keep_lock(job: Job, lock: Lock, *, frozen: bool) -> bool:
    """Write the lock if it has changed, and say whether it had."""
    if lock == job.locked:
        return False
    if frozen:
        changes = map(str, compare_locks(job.locked, lock)) if job.locked else ["there is none"]
        message = "\n".join([f"the lock of {job.recipe.name} is not up to date:", *changes])
        raise CheckFailed(message, f"Run 'imgbuild lock {job.recipe.name}', and commit the lock.")
    write(job.lock_path, lock.text())
    return True


class _Survey:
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
        tasks: list[Callable[[], None]] = [
            self._system,
            *(partial(self._source, n) for n in release.sources),
        ]
        process.parallel(lambda task: task(), tasks)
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
        if source := found.attempt(
            name, Preparation(job.recipe, name, locked, self.remotes, found).source
        ):
            self.sources[name] = source
            work = partial(buildable, job.recipe, name, source, found)
            if name in job.release.builds and (built := found.attempt(name, work)):
                self.built[name] = built

    def _system(self) -> None:
        job, found = self.job, self.found
        locked = job.locked if "base" not in self.update else None
        self.base = base = found.attempt("base", partial(pin_base, job.release, locked, job.engine))
        if not base:
            return
        try:
            if not (locked and locked.base == base and locked.platform == job.release.platform):
                check_platform(base, job.release.platform, job.engine)
            found.ok(
                "base",
                f"{base.image}, {'digest' if base.digest else 'local image'} {base.key[:12]}",
            )
        except Lacking as error:
            found.warn("base", f"its platform was not checked: {error.message}")
        except CheckFailed as error:
            found.fail("base", error)
            return

        earlier = job.locked.apt if job.locked and "apt" not in self.update else None
        self.apt = apt = found.attempt(
            "apt", partial(Apt(job.recipe, base, job.engine).lock, earlier)
        )
        if apt:
            archive = (
                "the snapshot"
                if job.release.apt.snapshot
                else "the live mirror, which drops old versions"
            )
            found.ok("apt", f"{plural(len(apt.packages), 'package')}, from {archive}")
        if apt and apt.replaces:
            detail = (
                f"upgrades {', '.join(apt.replaces)} of the base, "
                "so one layer may differ between engines"
            )
            found.warn("apt", detail, "A snapshot of the base's own date avoids that.")

    def _overlays(self) -> dict[str, tuple[OverlayPin, Trees]]:
        job, base, overlays = self.job, self.base, {}
        if not (job.release.overlay and base):
            return {}
        for name, package in job.release.overlay.packages.items():
            read = partial(read_installed, job.recipe, name, base, job.engine, self.remotes.objects)
            if installed := self.found.attempt(name, read):
                work = partial(
                    prepare_overlay, job.recipe, name, package, installed, self.sources, self.found
                )
                if overlay := self.found.attempt(name, work):
                    overlays[name] = overlay
        return overlays

    def _python(self) -> PythonPins | None:
        job = self.job
        if not job.release.python:
            return None
        absent = sorted(job.release.builds.keys() - self.built.keys())
        if absent and any(finding.exit_code == Lacking.exit_code for finding in self.found.all()):
            self.found.warn("python", f"not resolved, for want of {', '.join(absent)}")
            return None
        built = {name: self.built[name] for name in job.release.builds if name in self.built}
        work = partial(
            lock_python, job, job.release.python, built, self.base, self.update, self.found
        )
        return self.found.attempt("python", work)
