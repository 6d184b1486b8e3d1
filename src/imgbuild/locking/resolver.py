"""One pass over all the inputs of a release: a new lock, and all that stands in its way."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from imgbuild import process
from imgbuild.context import Context
from imgbuild.display import plural
from imgbuild.errors import MissingResource
from imgbuild.findings import Faults, Finding, Findings, Subject
from imgbuild.locking.names import check_names
from imgbuild.locking.projects import Buildable, buildable
from imgbuild.locking.python import lock_python
from imgbuild.locking.unused import check_unused
from imgbuild.packages import interpreter
from imgbuild.packages.apt import Apt, warn_of_upgrades
from imgbuild.packages.base import check_platform, pin_base
from imgbuild.recipe.lock import FORMAT, AptPins, BasePin, Lock, OverlayPin, PythonPins
from imgbuild.sources.overlay import prepare_overlay, read_installed
from imgbuild.sources.remotes import Remotes
from imgbuild.sources.resolver import ResolvedSource, SourceResolver, Trees
from imgbuild.sources.watch import watch_refs
from imgbuild.verify import probes


@dataclass(frozen=True)
class Resolved:
    findings: tuple[Finding, ...]
    lock: Lock | None
    """As much of it as could be worked out; None if even the base could not."""
    sources: Mapping[str, ResolvedSource]
    built: Mapping[str, Buildable]
    overlays: Mapping[str, Trees] = field(default_factory=dict)

    @property
    def is_sound(self) -> bool:
        return not any(finding.level == "error" for finding in self.findings)

    def sound_lock(self) -> Lock:
        if not (self.lock and self.is_sound):
            raise Faults(self.findings)
        return self.lock


class LockResolver:
    """Each part goes as far as it can without those that failed, so that one run finds all."""

    def __init__(
        self, context: Context, previous: Lock | None, remotes: Remotes, update: Collection[str]
    ) -> None:
        self.context = context
        self.previous = previous
        self.remotes = remotes
        self.update = update
        self.found = Findings()
        self.sources: dict[str, ResolvedSource] = {}
        self.built: dict[str, Buildable] = {}
        self.base: BasePin | None = None
        self.apt: AptPins | None = None

    def run(self, *, watch: bool) -> Resolved:
        context, release, found = self.context, self.context.release, self.found
        tasks: list[Callable[[], None]] = [partial(self._source, name) for name in release.sources]
        process.parallel(lambda task: task(), [self._system, *tasks])
        for name, gate in context.recipe.gates.items():
            found.attempt(
                Subject("gate", item=name), partial(probes.arguments, context.recipe, name, gate)
            )
        check_unused(context.recipe, found)
        overlays = self._overlays()
        python = self._python()

        pins = {name: (self.built.get(name) or source).pin for name, source in self.sources.items()}
        if watch and not context.offline:
            watch_refs(context.recipe, pins, self.remotes, found)
        trees = {name: trees for name, (_, trees) in overlays.items()}
        if not self.base:
            return Resolved(found.all(), None, self.sources, self.built, trees)
        lock = Lock(
            format=FORMAT,
            release=context.recipe.name,
            revision=context.recipe.workspace.revision,
            platform=release.platform,
            cuda_arch=release.cuda_arch,
            base=self.base,
            sources=dict(sorted(pins.items())),
            overlay={name: pin for name, (pin, _) in overlays.items()},
            python=python,
            apt=self.apt,
        )
        check_names(context.recipe, lock, found)
        if self.previous and lock.has_same_pins(self.previous):
            lock = self.previous  # Its hash is in every image that was built from it.
        return Resolved(found.all(), lock, self.sources, self.built, trees)

    def _kept(self, entry: str) -> Lock | None:
        """The previous lock, unless this entry of it is to be resolved again."""
        return None if entry in self.update else self.previous

    def _source(self, name: str) -> None:
        context, found = self.context, self.found
        kept = self._kept(name)
        locked = kept.sources.get(name) if kept else None
        resolver = SourceResolver(context.recipe, name, locked, self.remotes, found)
        if source := found.attempt(name, resolver.source):
            self.sources[name] = source
            work = partial(buildable, context.recipe, name, source, locked, found)
            if name in context.release.builds and (built := found.attempt(name, work)):
                self.built[name] = built

    def _system(self) -> None:
        self.base = self.found.attempt("base", self._base)
        if self.base:
            self.apt = self.found.attempt("apt", partial(self._apt, self.base))
            self.found.attempt("python", partial(self._interpreter, self.base))

    def _interpreter(self, base: BasePin) -> None:
        try:
            interpreter.check_version(self.context, base, self.apt)
        except MissingResource as error:
            self.found.warn("python", f"'python.version' was not checked: {error.message}")

    def _base(self) -> BasePin:
        context = self.context
        base = pin_base(context, self._kept("base"))
        try:
            check_platform(context, base)
        except MissingResource as error:
            self.found.warn("base", f"its platform was not checked: {error.message}")
        else:
            kind = "digest" if base.digest else "local image"
            self.found.ok("base", f"{base.image}, {kind} {base.key[:12]}")
        return base

    def _apt(self, base: BasePin) -> AptPins | None:
        context = self.context
        kept = self._kept("apt")
        if not (apt := Apt(context, base).lock(kept.apt if kept else None)):
            return None
        live = "the live mirror, which drops old versions"
        archive = "the snapshot" if context.release.apt.snapshot else live
        self.found.ok("apt", f"{plural(len(apt.packages), 'package')}, from {archive}")
        warn_of_upgrades(apt, self.found)
        return apt

    def _overlays(self) -> dict[str, tuple[OverlayPin, Trees]]:
        context, base, found = self.context, self.base, self.found
        if not (context.release.overlay and base):
            return {}
        packages = context.release.overlay.packages

        def resolve(name: str) -> tuple[OverlayPin, Trees]:
            installed = read_installed(context, name, base, self.remotes.objects)
            return prepare_overlay(
                context.recipe, name, packages[name], installed, self.sources, found
            )

        attempts = {name: found.attempt(name, partial(resolve, name)) for name in packages}
        return {name: overlay for name, overlay in attempts.items() if overlay}

    def _python(self) -> PythonPins | None:
        context, python = self.context, self.context.release.python
        if not python:
            return None
        absent = sorted(context.release.builds.keys() - self.built.keys())
        if absent and any(
            finding.exit_code == MissingResource.exit_code for finding in self.found.all()
        ):
            self.found.warn("python", f"not resolved, for want of {', '.join(absent)}")
            return None
        built = {name: self.built[name] for name in context.release.builds if name in self.built}
        kept = self._kept("python")
        locked = kept.python if kept else None
        work = partial(
            lock_python, context, python, built, self.base, locked, self.update, self.found
        )
        return self.found.attempt("python", work)
