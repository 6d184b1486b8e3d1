"""A package that a published image has installed, as a tree that patches apply to."""

import posixpath
import tarfile
from collections.abc import Iterable, Mapping

from imgbuild.context import Context
from imgbuild.errors import BadInput, CheckFailed, Error
from imgbuild.findings import Findings, Subject
from imgbuild.recipe.load import Recipe, read
from imgbuild.recipe.lock import BasePin, OverlayPin
from imgbuild.recipe.release import OverlayPackage
from imgbuild.sources import lint
from imgbuild.sources.objects import Objects
from imgbuild.sources.patches.series import apply_all
from imgbuild.sources.resolver import ResolvedSource, Trees
from imgbuild.sources.tree import Entry, Tree


def prepare_overlay(
    recipe: Recipe,
    name: str,
    package: OverlayPackage,
    installed: tuple[str, Tree],
    sources: Mapping[str, ResolvedSource],
    found: Findings,
) -> tuple[OverlayPin, Trees]:
    folder, before = installed
    tree = before.changed(_files(recipe, name, package, sources, found))
    result, patches = apply_all(tree, package.patches, recipe.workspace, name, found, name)
    lint.check_syntax(before, result, Subject(name, "syntax"), found)
    changes = result.changes_from(before)
    if not any(path.startswith(f"{name}/") for path in before.entries):
        _check_not_nested(recipe, name, package, changes, found)
    changed = {path: entry.blob if entry else None for path, entry in changes.items()}
    pin = OverlayPin(
        folder=folder, tree=before.hash, patches=patches, result=result.hash, changed=changed
    )
    return pin, Trees(before, result)


def _files(
    recipe: Recipe,
    name: str,
    package: OverlayPackage,
    sources: Mapping[str, ResolvedSource],
    found: Findings,
) -> dict[str, Entry]:
    """The files to take from the sources: all, or none."""
    files: dict[str, Entry] = {}
    errors: list[Error] = []
    for index, file in enumerate(package.files):
        if file.source not in sources:  # Its own error has been reported.
            continue
        where = recipe.where("overlay", "packages", name, "files", index)
        entry = sources[file.source].trees.result.entries.get(file.from_)
        if not entry:
            errors.append(CheckFailed(f"{where}: {file.source} has no file {file.from_}"))
        elif not entry.is_file:
            message = f"{where}: {file.from_} is a link in {file.source}"
            errors.append(CheckFailed(message, "Name the file that it points to."))
        elif files.setdefault(file.to, entry) != entry:
            errors.append(BadInput(f"{where}: another file goes to {file.to} too", "Keep one."))
    for error in errors:
        found.fail(name, error)
    return {} if errors else files


def _check_not_nested(
    recipe: Recipe, name: str, package: OverlayPackage, changes: Iterable[str], found: Findings
) -> None:
    """A path that was written from above the package would make a second folder of its name."""
    if not (path := next((path for path in changes if path.startswith(f"{name}/")), None)):
        return
    message = f"{recipe.where('overlay', 'packages', name)}: {path} would land in {name}/{path}"
    advice = f"Paths start inside the package, so leave out '{name}/'."
    if any(patch.strip is not None for patch in package.patches):
        found.warn(name, message, advice)
    else:
        found.fail(name, CheckFailed(message, advice))


def read_installed(
    context: Context, name: str, base: BasePin, objects: Objects
) -> tuple[str, Tree]:
    """A package's folder in the base and its files, found through the base's own interpreter."""
    script = read(context.recipe.workspace, "fetch/installed.py")
    command = [context.release.interpreter, "-c", script, "package", name]
    key = (base.key, context.release.platform, command)
    known = objects.store.recall("memo/installed", key)
    if known and objects.has(known["tree"]):
        return known["folder"], Tree.load(objects, known["tree"])

    image = context.base(base)
    with objects.store.scratch() as scratch:
        with (scratch / "tar").open("wb") as file:
            result = context.engine.run(image, command, stdout=file)
        if not result.ok:
            where = context.recipe.where("overlay", "packages", name)
            cause = result.err.splitlines()[-1]
            raise CheckFailed(f"{where}: {cause}", "Check its import name, and 'overlay.python'.")
        files = scratch / "files"
        with tarfile.open(scratch / "tar") as archive:
            folder = posixpath.normpath(archive.pax_headers["folder"])
            for member in archive:
                path = files / posixpath.normpath(f"/{member.name}").lstrip("/")
                if content := member.isfile() and archive.extractfile(member):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content.read())
                    path.chmod(member.mode & 0o755 | 0o600)
        git = {"GIT_INDEX_FILE": str(scratch / "index"), "GIT_WORK_TREE": str(files)}
        objects.git("add", "--all", "--force", env=git, cwd=files)
        tree = Tree.from_index(objects, git)
    objects.store.remember("memo/installed", key, {"folder": folder, "tree": tree.hash})
    return folder, tree
