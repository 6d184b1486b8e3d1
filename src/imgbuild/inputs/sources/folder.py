"""Pins a source that is a folder of the workspace, by the hash of its tree."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from imgbuild.core import process
from imgbuild.core.display import plural, some
from imgbuild.core.errors import BadInput, CheckFailed, Error
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.git.objects import Objects, neutral_environment
from imgbuild.inputs.git.tree import EXECUTABLE, FILE, Entry, Tree
from imgbuild.recipe.inherit import is_local
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Pin

# A release's local `url` is normalised, so only the pin of a folder starts with this.
_MARK = "./"


def is_folder(pin: Pin) -> bool:
    """Return whether a source's pin is of a folder, whose commit has no history and no server."""
    return pin.url.startswith(_MARK)


def pin_folder(recipe: Recipe, name: str, objects: Objects, findings: Findings) -> Pin:
    """Copy a source's folder into the store, and return its pin."""
    source, workspace = recipe.release.sources[name], recipe.workspace
    where = recipe.where("sources", name, "path")
    files, ignored = recipe.folder_of(name)
    tree = _store({path: workspace.path(file) for path, file in files.items()}, objects, where)
    if source.tree and source.tree != tree:
        expects = f"{recipe.where('sources', name, 'tree')} expects the tree {source.tree}"
        advice = "If the folder is right, write its hash there in full, or remove 'tree'."
        findings.fail(name, CheckFailed(f"{expects}, but {source.path} has {tree}", advice))
    else:
        findings.ok(name, f"{plural(len(files), 'file')} of {source.path}, tree {tree[:12]}")
    if ignored:
        subject = Subject(name, "ignored")
        findings.ok(subject, f"left out by .gitignore: {some(sorted(ignored), 20)}")
        if lost := _tracked_among(ignored, workspace.root / str(source.path)):
            message = f"{where}: git tracks files that would be left out as ignored: {some(lost)}"
            advice = "Bring each back with a '!' rule, or untrack it with: git rm --cached FILE"
            findings.fail(subject, CheckFailed(message, advice))
    return Pin(url=f"{_MARK}{source.path}", commit=objects.commit(tree), tree=tree)


def _store(files: Mapping[str, Path], objects: Objects, where: str) -> str:
    """Write the files into the store, each at its path of a tree. Return the tree's hash."""
    feed = os.fsencode("".join(f"{file.absolute()}\n" for file in files.values()))
    if unreadable := [path for path, file in files.items() if not os.access(file, os.R_OK)]:
        raise BadInput(f"{where}: cannot read {some(unreadable)}", "Check the permissions.")
    written = objects.attempt("hash-object", "-w", "--no-filters", "--stdin-paths", feed=feed)
    if not written.ok:
        raise BadInput(f"{where}: cannot read the folder: {written.err}")
    entries = {
        path: Entry(EXECUTABLE if file.stat().st_mode & 0o100 else FILE, blob)
        for (path, file), blob in zip(files.items(), written.text.split(), strict=True)
    }
    tree = Tree(objects, entries).hash
    # Git skips a name such as .GIT, and still succeeds.
    if skipped := entries.keys() - Tree.load(objects, tree).entries.keys():
        raise BadInput(f"{where}: a git tree cannot hold {some(sorted(skipped))}", "Rename it.")
    return tree


def _tracked_among(ignored: Mapping[str, str], folder: Path) -> list[str]:
    """Return the ignored files that git tracks, each with its rule. Git itself would keep those."""
    listed = process.run(["git", "ls-files", "-z"], env=neutral_environment(), cwd=folder)
    tracked = os.fsdecode(listed.out).split("\0")[:-1] if listed.ok else []
    return [
        f"{path} ({ignored[place]})"
        for path in tracked
        for place in (path, *map(str, PurePosixPath(path).parents))
        if place in ignored
    ]


@contextmanager
def suggesting_path(recipe: Recipe, name: str) -> Iterator[None]:
    """If a source cannot be cloned since its `url` is a plain folder, say how to write that."""
    try:
        yield
    except Error as error:
        url = recipe.release.sources[name].url.removeprefix("file://")
        folder = recipe.workspace.root / url
        is_repository = any(os.path.lexists(folder / mark) for mark in (".git", "HEAD"))
        if is_local(url) and folder.is_dir() and not is_repository:
            file = recipe.workspace.root / recipe.root.nearest("sources", name, "url").file
            error.advice = (
                f"To build a folder of the workspace, write 'path: "
                f"{os.path.relpath(folder, file.parent)}' in place of 'url', 'ref' and 'commit'."
            )
        raise
