"""The changes that an overlay makes to the packages of a published image."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from imgbuild.core.display import some
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import BadInput, CheckFailed, Error
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.base.image import BaseImage
from imgbuild.inputs.base.projects import installed_projects
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.tree import EXECUTABLE, FILE, Entry, Tree, blobs_of
from imgbuild.inputs.overlay.base_changes import BaseChanges
from imgbuild.inputs.overlay.in_base import InBase
from imgbuild.inputs.overlay.refresh import Refresh
from imgbuild.inputs.overlay.refreshed_needs import Refreshed
from imgbuild.inputs.patches import lint
from imgbuild.inputs.patches.installed import read_installed
from imgbuild.inputs.patches.series import Target, Trees, apply_all
from imgbuild.inputs.sources.trees import ResolvedSource
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import OTHER_FILES, BuiltFrom, DownloadPin, OverlayPin
from imgbuild.recipe.overlay import OverlayFile, OverlayPackage, PythonFrom


@dataclass(frozen=True)
class OverlayResolver:
    """Applies `python_from`, `files` and `patches` to each package of an overlay."""

    recipe: Recipe
    base: BaseImage
    locked: Mapping[str, OverlayPin]
    sources: Mapping[str, ResolvedSource]
    files: Mapping[str, DownloadPin]
    """The release's own `files`."""
    remotes: Remotes
    findings: Findings
    refreshed: list[Refreshed] = field(default_factory=list)
    """The packages with `python_from`, which are checked once the Python packages are locked."""

    def run(self) -> tuple[dict[str, OverlayPin], dict[str, Trees]]:
        """Return the pin and the trees of each package. A failed one is reported and left out."""
        overlay = self.recipe.release.overlay
        scripts = InBase(self.recipe, self.base, self.remotes.objects, self.findings, self.files)
        pins = {}
        trees = {}
        for name, package in overlay.packages.items() if overlay else ():
            work = partial(self._resolve_package, name, package, scripts)
            if result := self.findings.attempt(name, work):
                pins[name], trees[name] = result
        if other_files := self._other_files(scripts.changes):
            pins[OTHER_FILES] = other_files
        return pins, trees

    def _resolve_package(
        self, name: str, package: OverlayPackage, scripts: InBase
    ) -> tuple[OverlayPin, Trees]:
        """Apply all the changes to one package, and return its pin and trees."""
        recipe = self.recipe
        folder, installed = read_installed(self.recipe, name, self.base, self.remotes.objects)
        tree = installed
        origin = None
        if package.python_from and package.python_from.source in self.sources:
            tree, origin = self._refresh(name, package.python_from, folder, installed)
        tree = tree.changed(self._files(name, package))
        target = Target(partial(scripts.apply, name, folder, installed), name, is_installed=True)
        trees, patches = apply_all(tree, package.patches, recipe, name, self.findings, target)
        lint.check_syntax(installed, trees.result, Subject(name, "syntax"), self.findings)
        changes = scripts.changes.of_package(folder, installed, trees.result)
        if not any(path.startswith(f"{name}/") for path in installed.entries):
            _check_not_nested(recipe, name, changes, self.findings)
        by_image_path = {f"{folder}/{path}": entry for path, entry in changes.items()}
        scripts.changes.in_packages.update(by_image_path)
        pin = OverlayPin(
            folder=folder,
            tree=installed.hash,
            patches=patches,
            result=trees.result.hash,
            changed=blobs_of(changes),
            built_from=origin,
        )
        return pin, trees

    def _refresh(
        self, name: str, python_from: PythonFrom, folder: str, installed: Tree
    ) -> tuple[Tree, BuiltFrom]:
        """Apply `python_from`. Return the new tree, and the commit that the base was built from."""
        recipe = self.recipe
        source = recipe.release.sources[python_from.source]
        url = recipe.release.sources[source.from_].url if source.from_ else source.url
        where = recipe.where("overlay", "packages", name, "python_from")
        locked = self.locked.get(name)
        projects = installed_projects(self.recipe, self.base)
        owners = [project for key, project in projects.items() if name in (key, *project.modules)]
        version = owners[0].version if owners else None
        # The RECORD of an editable install does not list the package's files.
        is_recorded = bool(owners) and folder.endswith(f"-packages/{name}")
        compiled = not is_recorded or any(project.is_compiled for project in owners)
        resolved = self.sources[python_from.source]
        refresh = Refresh(
            name, python_from, url, resolved, self.remotes, where, self.findings, compiled
        )
        ref = python_from.built_from or version or ""
        origin = locked.built_from if locked and locked.tree == installed.hash else None
        if not (origin and origin.ref == ref):
            origin = BuiltFrom(ref=ref, commit=refresh.find_commit(version))
        base_tree = refresh.tree_of(origin.commit) if origin.commit else None
        self.refreshed.append(Refreshed(name, refresh.folder(), resolved.trees.result, base_tree))
        return installed.changed(refresh.changes(installed, origin.commit)), origin

    def _files(self, name: str, package: OverlayPackage) -> dict[str, Entry]:
        """Return the entries of a package's `files`, or none at all if one of them fails."""
        files: dict[str, Entry] = {}
        is_whole = True
        for index, file in enumerate(package.files):
            where = self.recipe.where("overlay", "packages", name, "files", index)
            try:
                for inner, entry in self._entries(file, where):
                    path = posixpath.join(file.to, inner).rstrip("/")
                    path = path or posixpath.basename(file.from_)
                    if files.setdefault(path, entry) != entry:
                        raise BadInput(f"{where}: another file goes to {path} too", "Keep one.")
            except Error as error:
                self.findings.fail(name, error)
                is_whole = False
        return files if is_whole else {}

    def _entries(self, file: OverlayFile, where: str) -> Iterator[tuple[str, Entry]]:
        """Yield the files of one item of `files`, by path in its folder. A lone file has ""."""
        workspace = self.recipe.workspace
        if not file.source:
            for inner, name in workspace.contents(file.from_, where).items():
                path = workspace.path(name)
                mode = EXECUTABLE if path.stat().st_mode & 0o100 else FILE
                yield inner, Entry(mode, self.remotes.objects.write(path.read_bytes()))
        elif file.source in self.sources:  # Otherwise the source has reported its error.
            tree = self.sources[file.source].trees.result
            origin = posixpath.normpath(file.from_)
            entry = tree.entries.get(origin)
            if entry and not entry.is_file:
                message = f"{where}: {origin} is a link in {file.source}"
                raise CheckFailed(message, "Name the file that it points to.")
            if not (entries := {"": entry} if entry else tree.below(origin).entries):
                raise CheckFailed(f"{where}: {file.source} has no file {origin}")
            yield from entries.items()

    def _other_files(self, changes: BaseChanges) -> OverlayPin | None:
        """Return the pin of what scripts changed outside their packages, or None if nothing."""
        if paths := changes.clashes:
            message = f"{some(paths)} is changed both under its own package and by another's script"
            advice = "Keep its changes under one package."
            self.findings.fail("overlay", CheckFailed(message, advice))
        modes, folders = changes.locked_modes, changes.locked_folders
        deleted = [*changes.deleted_folders]
        deleted += (path for path, entry in changes.elsewhere.items() if not entry)
        if changed := {*changes.elsewhere, *modes, *folders} - {*deleted}:
            self.findings.ok("overlay", f"scripts also change {some(sorted(changed))}")
        if deleted:
            self.findings.ok("overlay", f"scripts delete {some(sorted(deleted))}")
        if not (changed or deleted):
            return None
        empty = Tree(self.remotes.objects, {})
        inner = {path[1:]: entry for path, entry in sorted(changes.elsewhere.items())}
        return OverlayPin(
            folder="/",
            tree=empty.hash,
            result=empty.changed(inner).hash,
            changed=blobs_of(inner),
            modes=modes,
            folders=folders,
            deleted_folders=tuple(sorted(changes.deleted_folders)),
        )


def _check_not_nested(
    recipe: Recipe, name: str, changes: Iterable[str], findings: Findings
) -> None:
    """Raise a doubt if a change would make a folder NAME inside the package NAME.

    That happens when a patch's paths start above the package.
    """
    if path := next((path for path in changes if path.startswith(f"{name}/")), None):
        where = recipe.where("overlay", "packages", name)
        advice = f"Paths start inside the package, so leave out '{name}/', or raise 'strip'."
        doubt = Doubt("nested-package", name)
        findings.doubt(doubt, name, f"{where}: {path} would land in {name}/{path}", advice)
