"""One pass over all the inputs of a release, producing a new lock and all findings."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from imgbuild.context import Context
from imgbuild.core import process
from imgbuild.core.display import plural
from imgbuild.core.errors import MissingResource
from imgbuild.core.findings import Finding, Findings, ReleaseErrors, Subject, settle
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.apt.packages import Apt, report_upgrades
from imgbuild.inputs.base import interpreter
from imgbuild.inputs.base.pins import check_platform, pin_base
from imgbuild.inputs.base.projects import installed_projects
from imgbuild.inputs.checks.environment import check_environments
from imgbuild.inputs.checks.names import check_names, check_package_names
from imgbuild.inputs.checks.overrides import check_private_paths
from imgbuild.inputs.checks.secrets import check_secrets
from imgbuild.inputs.checks.unused import check_unused
from imgbuild.inputs.cmake.archives import check_archive
from imgbuild.inputs.files.direct import DirectFiles
from imgbuild.inputs.files.pins import pin_downloads, pin_files
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.watch import watch_refs
from imgbuild.inputs.git.working_tree import mention_uncommitted
from imgbuild.inputs.overlay.base_packages import check_base_packages
from imgbuild.inputs.overlay.packages import OverlayResolver
from imgbuild.inputs.overlay.refreshed_needs import Refreshed, check_needs
from imgbuild.inputs.python.locking import lock_python
from imgbuild.inputs.python.package_patches import check_replaces, patch_packages
from imgbuild.inputs.python.projects import SourceProject, source_project
from imgbuild.inputs.rust.pins import check_unpinned_rust, pin_rust
from imgbuild.inputs.sources.trees import ResolvedSource, SourceResolver, Trees
from imgbuild.recipe import probes
from imgbuild.recipe.lock import (
    FORMAT,
    AptPins,
    BasePin,
    DownloadPin,
    Lock,
    OverlayPin,
    PythonPins,
    SourcePin,
)


@dataclass(frozen=True)
class Resolved:
    findings: tuple[Finding, ...]
    lock: Lock | None
    """Partial after errors. None if even the base could not be pinned."""
    sources: Mapping[str, ResolvedSource]
    built: Mapping[str, SourceProject]
    packages: Mapping[str, Trees] = field(default_factory=dict)
    """Those of an overlay, and python/NAME for each locked one that is patched."""

    @property
    def is_valid(self) -> bool:
        return not any(finding.level == "error" for finding in self.findings)

    def valid_lock(self) -> Lock:
        if not (self.lock and self.is_valid):
            raise ReleaseErrors(self.findings)
        return self.lock


class LockResolver:
    """Each part continues after errors in the others, so that one run reports them all."""

    def __init__(
        self,
        context: Context,
        previous: Lock | None,
        remotes: Remotes,
        update: Collection[str],
        *,
        watch: bool,
    ) -> None:
        self.watch = watch
        self.context = context
        self.previous = previous
        self.remotes = remotes
        self.update = update
        self.found = Findings()
        self.sources: dict[str, ResolvedSource] = {}
        self.built: dict[str, SourceProject] = {}
        self.refreshed: list[Refreshed] = []
        self.base: BasePin | None = None
        self.apt: AptPins | None = None
        self.files: dict[str, DownloadPin] = {}

    def run(self) -> Resolved:
        context = self.context
        release = self.context.release
        found = self.found
        own = [
            partial(self._source, n) for n, source in release.sources.items() if not source.from_
        ]
        tasks: list[Callable[[], None]] = [self._system, self._files, *own]
        process.parallel(lambda task: task(), tasks)
        shared = [name for name, source in release.sources.items() if source.from_ in self.sources]
        process.parallel(self._source, shared)
        for name, gate in context.recipe.gates.items():
            found.attempt(
                Subject("gate", item=name), partial(probes.arguments, context.recipe, name, gate)
            )
        check_unused(context.recipe, found)
        check_environments(context.recipe, found)
        check_private_paths(context.recipe, found)
        check_secrets(context.recipe, found)
        overlays, trees = self._overlays()
        python = self._python()
        patched = patch_packages(context, python, found) if python else {}
        trees |= {f"python/{name}": package for name, (_, package) in patched.items()}
        if python:
            found.attempt("python", partial(check_replaces, context, python, found))

        pins = {name: (self.built.get(name) or source).pin for name, source in self.sources.items()}
        if self.watch and not context.offline:
            watch_refs(context.recipe, pins, self.remotes, found)
        if self.watch:
            mention_uncommitted(context.recipe, found)
        if not self.base:
            return Resolved(
                settle(found.all(), release.accept), None, self.sources, self.built, trees
            )
        lock = Lock(
            format=FORMAT,
            release=context.recipe.name,
            trial=context.recipe.trial.description if context.recipe.trial else None,
            revision=context.recipe.workspace.revision,
            platform=release.platform,
            cuda_arch=release.cuda_arch,
            base=self.base,
            sources=dict(sorted(pins.items())),
            overlay=overlays,
            python=python,
            patched_packages={name: pin for name, (pin, _) in patched.items()},
            apt=self.apt,
            files=self.files,
        )
        found.attempt("python", partial(self._packages, lock))
        for package in self.refreshed:
            found.attempt(package.name, partial(check_needs, context, lock, package, found))
        check_names(context.recipe, lock, found)
        if self.previous and lock.has_same_pins(self.previous):
            # Keep the lock unchanged, since its hash is in every image built from it.
            lock = self.previous
        return Resolved(settle(found.all(), release.accept), lock, self.sources, self.built, trees)

    def _kept(self, entry: str) -> Lock | None:
        """The previous lock, unless this entry of it is to be resolved again."""
        return None if entry in self.update else self.previous

    def _source(self, name: str) -> None:
        context = self.context
        found = self.found
        kept = self._kept(name)
        locked = kept.sources.get(name) if kept else None
        resolver = SourceResolver(context.recipe, name, locked, self.remotes, found)
        origin = self.sources.get(context.release.sources[name].from_ or "")
        if source := found.attempt(name, partial(resolver.source, origin)):
            self.sources[name] = source
            for archive in source.archives:
                check = partial(check_archive, self._direct(name), archive)
                found.attempt(f"{name}/{archive.name}", check)
            work = partial(source_project, context.recipe, name, source, locked, found)
            if name in context.release.builds and (built := found.attempt(name, work)):
                self.built[name] = replace(built, pin=self._with_inputs(name, built, locked))

    def _with_inputs(self, name: str, built: SourceProject, locked: SourcePin | None) -> SourcePin:
        """A source's pin, with all that its build would download."""
        build = self.context.release.builds[name]
        tree = self.sources[name].trees.result
        direct = self._direct(name)
        downloads = pin_downloads(direct, name, tree, locked.downloads if locked else {})
        update: dict[str, object] = {"downloads": downloads, "replaces": build.links}
        work = partial(pin_rust, direct, name, tree, locked.rust if locked else None, self.remotes)
        if build.rust and (pins := self.found.attempt(Subject(name, "rust"), work)):
            update |= {"rust": pins[0], "deps": built.pin.deps | pins[1]}
        elif built.metadata:
            requires = {one.name for one in built.metadata.build_requires}
            where = self.context.recipe.where("sources", name, "build")
            check_unpinned_rust(name, build, requires, where, self.found)
        return built.pin.model_copy(update=update)

    def _direct(self, entry: str) -> DirectFiles:
        return DirectFiles(self.context, entry, self.found, self.watch)

    def _files(self) -> None:
        kept = self._kept("files")
        self.files = pin_files(self._direct("files"), kept.files if kept else {})
        if self.files:
            self.found.ok("files", plural(len(self.files), "file"))

    def _system(self) -> None:
        self.base = self.found.attempt("base", self._base)
        if self.base:
            self.apt = self.found.attempt("apt", partial(self._apt, self.base))
            self.found.attempt("python", partial(self._interpreter, self.base))

    def _interpreter(self, base: BasePin) -> None:
        try:
            interpreter.check_version(self.context, base, self.apt)
        except MissingResource as error:
            self.found.warn(
                Warn.GATED_LATER, "python", f"'python.version' was not checked: {error.message}"
            )

    def _base(self) -> BasePin:
        context = self.context
        base = pin_base(context, self._kept("base"))
        try:
            check_platform(context, base)
        except MissingResource as error:
            self.found.warn(
                Warn.GATED_LATER, "base", f"its platform was not checked: {error.message}"
            )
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
        report_upgrades(apt, self.found)
        return apt

    def _overlays(self) -> tuple[dict[str, OverlayPin], dict[str, Trees]]:
        if not self.base:
            return {}, {}
        kept = self._kept("base")
        locked = kept.overlay if kept else {}
        return OverlayResolver(
            self.context, self.base, locked, self.sources, self.remotes, self.found, self.refreshed
        ).run()

    def _packages(self, lock: Lock) -> None:
        recipe = self.context.recipe
        python = recipe.release.python
        if not (python and lock.python):
            return
        installed = {}
        if recipe.release.overlay and (lock.python.replaces or python.remove or python.overrides):
            try:
                installed = installed_projects(self.context, lock.base)
            except MissingResource as error:
                detail = f"the base's packages were not checked: {error.message}"
                self.found.warn(Warn.NOT_CHECKED, "python", detail)
                return
            check_base_packages(recipe, lock, installed, self.found)
        check_package_names(recipe, lock, installed.keys(), self.found)

    def _python(self) -> PythonPins | None:
        context = self.context
        python = self.context.release.python
        if not python:
            return None
        absent = sorted(context.release.builds.keys() - self.built.keys())
        if absent and any(
            finding.exit_code == MissingResource.exit_code for finding in self.found.all()
        ):
            self.found.warn(
                Warn.AFTER_ERRORS,
                "python",
                f"not resolved, because of errors in {', '.join(absent)}",
            )
            return None
        built = {name: self.built[name] for name in context.release.builds if name in self.built}
        kept = self._kept("python")
        locked = kept.python if kept else None
        work = partial(
            lock_python,
            context,
            python,
            built,
            {name: source.trees.result for name, source in self.sources.items()},
            self.base,
            locked,
            self.update,
            self._direct("python"),
        )
        return self.found.attempt("python", work)
