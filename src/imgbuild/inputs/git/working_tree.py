"""A user's own git working tree, read as it stands. Nothing in it is written to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from imgbuild.core import process
from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, MissingResource
from imgbuild.core.findings import Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import SUBMODULE, Entry, Tree
from imgbuild.recipe.inherit import is_local
from imgbuild.recipe.load import Recipe

if TYPE_CHECKING:
    import git


@dataclass(frozen=True)
class WorkingTree:
    tree: Tree
    """The tracked files, the untracked ones that are not ignored, and checked-out submodules."""
    checked_out: str | None
    """The hash of the tree that the folder started as, if `imgbuild checkout` made it."""


def read_working_tree(folder: Path, objects: Objects, skipped: tuple[str, ...]) -> WorkingTree:
    """Copy a working tree's files into the store. `skipped` holds patterns of submodules."""
    with _repository(folder) as repository:
        links: dict[str, Entry | None] = {}
        paths = list(_files(folder, repository, "", skipped, links))
        has_commit = repository.head.is_valid()
        root = repository.git.rev_list("--max-parents=0", "HEAD").split()[0] if has_commit else ""
        first_tree = repository.commit(root).tree.hexsha if root else ""
    with objects.store.scratch() as scratch:
        env = {"GIT_INDEX_FILE": str(scratch / "index"), "GIT_WORK_TREE": str(folder.absolute())}
        feed = os.fsencode("".join(f"{path}\0" for path in paths))
        command = ("update-index", "--add", "-z", "--stdin")
        added = objects.attempt(*command, feed=feed, env=env, cwd=folder)
        if not added.ok:
            raise BadInput(f"cannot read the files of {folder}: {added.err}")
        tree = Tree.from_index(objects, env).changed(links)
    # `imgbuild checkout` starts a repository with the same commit that the store makes of a tree.
    is_from_checkout = first_tree and objects.has(first_tree) and objects.commit(first_tree) == root
    return WorkingTree(tree, first_tree if is_from_checkout else None)


def ignored_files(folder: Path) -> list[str]:
    """Return the untracked files and folders that git ignores, apart from Python's caches."""
    with _repository(folder) as repository:
        options = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
        paths = repository.git.ls_files(*options).split("\0")[:-1]
    return [path for path in paths if "__pycache__" not in path]


def _files(
    top: Path,
    repository: "git.Repo",
    prefix: str,
    skipped: tuple[str, ...],
    links: dict[str, Entry | None],
) -> Iterator[str]:
    """Yield the paths of a repository's files, with those of its checked-out submodules.

    Each submodule that is skipped or not checked out is added to `links` instead.
    """
    folder = top / prefix
    if repository.git.config("--bool", "--default=false", "core.sparseCheckout") == "true":
        raise BadInput(f"{folder} is a sparse checkout", "Run: git sparse-checkout disable")
    if repository.git.ls_files("--unmerged"):
        message = f"{folder} is in the middle of a merge with conflicts"
        raise BadInput(message, "Resolve them first.")
    for line in repository.git.ls_files("--stage", "-z").split("\0")[:-1]:
        path = prefix + line[50:]
        if not line.startswith(SUBMODULE):
            if (top / path).is_file() or (top / path).is_symlink():
                yield path
        elif (top / path / ".git").exists() and not any(fnmatchcase(path, s) for s in skipped):
            with _repository(top / path) as inner:
                yield from _files(top, inner, f"{path}/", skipped, links)
        else:
            links[path] = Entry(SUBMODULE, line[7:47])
    for name in repository.git.ls_files("--others", "--exclude-standard", "-z").split("\0")[:-1]:
        if name.endswith("/"):
            message = f"{folder / name} is a nested git repository that is not a submodule"
            raise BadInput(message, "Move it, or add it to .git/info/exclude.")
        yield prefix + name


@contextmanager
def _repository(folder: Path) -> Iterator["git.Repo"]:
    """Open a working tree with GitPython, and turn git's errors into `BadInput`."""
    process.run(["git", "--version"])  # Without git, the import would end in a traceback.
    import git  # It is slow to import.

    try:
        with git.Repo(folder, expand_vars=False) as repository:
            if repository.bare:
                raise git.InvalidGitRepositoryError
            repository.git.update_environment(
                GIT_DIR=str(repository.git_dir),
                GIT_WORK_TREE=str(folder.absolute()),
                GIT_OPTIONAL_LOCKS="0",
            )
            yield repository
    except (git.InvalidGitRepositoryError, git.NoSuchPathError):
        raise BadInput(f"{folder} is not the top of a git working tree") from None
    except git.GitCommandError as error:
        raise BadInput(f"git cannot read {folder}: {error.stderr.strip()}") from None


def committed_files(folder: Path, suffix: str) -> dict[str, bytes]:
    """Return a folder's files with this suffix as they are in HEAD, or {} outside a repository."""
    folder = folder.resolve()
    if top := next((place for place in folder.parents if (place / ".git").exists()), None):
        with suppress(BadInput), _repository(top) as repository:
            listing = repository.git.ls_tree("-z", "HEAD", "--", f"{folder.relative_to(top)}/")
            entries = (line.split(maxsplit=3) for line in listing.split("\0")[:-1])
            return {
                path: repository.git.cat_file("blob", blob, stdout_as_string=False)
                for _, kind, blob, path in entries
                if kind == "blob" and path.endswith(suffix)
            }
    return {}


def mention_uncommitted(recipe: Recipe, findings: Findings) -> None:
    """Warn of each source in a local repository that has uncommitted changes."""
    for name, source in recipe.release.sources.items():
        url = source.url.removeprefix("file://")
        folder = recipe.workspace.root / url
        if not (url and is_local(url) and (folder / ".git").exists()):
            continue
        with suppress(BadInput, MissingResource), _repository(folder) as repository:
            lines = repository.git.status("--porcelain", "--no-renames", "-z").split("\0")[:-1]
            if lines:
                changed = some([line[3:] for line in lines])
                detail = f"{url} has uncommitted changes, which the build will not see: {changed}"
                try_command = f"imgbuild try {recipe.name} --source {name}={folder}"
                advice = f"Commit them and bump, or run: {try_command}"
                findings.warn(Warn.NOT_IN_RELEASE, name, detail, advice)
