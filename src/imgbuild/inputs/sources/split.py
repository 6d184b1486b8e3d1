"""Splits a source's tree into parts that change at different rates, to minimise rebuilds."""

import pathspec

from imgbuild.core.hashing import sha256
from imgbuild.inputs.git.tree import Tree
from imgbuild.recipe.source import Build
from imgbuild.store.records import Memo

# Build backends and git read these by themselves.
_NEVER_HIDDEN = ("!.gitignore", "!.gitattributes", "!/.gitmodules", "!/.git_archival.txt")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "MANIFEST.in")
_RUST_NOT_HIDDEN = ("!*.rs", "!Cargo.*", "!**/.cargo/**")

_HIDDEN = Memo("hidden", list[str])


def hidden_files(tree: Tree, folders: tuple[str, ...], build: Build) -> set[str]:
    """Return the files that `not_native` hides from the compile.

    A link is never hidden, though its target may be.
    """
    if not build.not_native:
        return set()
    patterns = [
        line for pattern in build.not_native for line in _for_each_package(pattern, folders)
    ]
    patterns += [*(f"!/{build.in_tree(name)}" for name in _PROJECT_FILES), *_NEVER_HIDDEN]
    if build.rust:
        workspaces = (lock.rpartition("/")[0] for lock in build.rust.locks)
        patterns += _RUST_NOT_HIDDEN
        patterns += (f"!/{build.in_tree(folder)}/**" for folder in workspaces if folder)
    files = sorted(path for path, entry in tree.entries.items() if entry.is_file)

    def matching() -> list[str]:
        return list(pathspec.GitIgnoreSpec.from_lines(patterns).match_files(files))

    # This is slow for a large tree, and most patches leave the list of files as it is.
    key = (pathspec.__version__, patterns, files)
    return set(tree.objects.store.memo(_HIDDEN, key, matching))


def split(
    before: Tree, result: Tree, folders: tuple[str, ...], hidden: set[str]
) -> tuple[Tree, Tree]:
    """Return the trees of the stages `python` and `patched`.

    `patched` has the hidden files in the packages' `folders` that differ from the tree `before` the
    patches. `python` is the whole result without those changes, so a patch leaves it cached.
    """
    unpatched = before.entries
    prefixes = tuple(f"{folder}/" for folder in folders)
    changed = {path for path in hidden if result.entries[path] != unpatched.get(path)}
    patched = {path for path in changed if path.startswith(prefixes)}
    originals = {
        path: old if (old := unpatched.get(path)) and old.is_file else None for path in patched
    }
    return result.changed(originals), result.only(patched)


def files_digest(tree: Tree, folders: tuple[str, ...]) -> str:
    """Return a digest of the package folders' tracked files, as the identity gate computes it."""
    prefixes = tuple(f"{folder}/" for folder in folders)
    listing = "".join(
        f"{entry.blob} {path}\n"
        for path, entry in sorted(tree.entries.items())
        if entry.is_file and path.startswith(prefixes)
    )
    return sha256(listing.encode(errors="surrogateescape"))


def _for_each_package(pattern: str, folders: tuple[str, ...]) -> list[str]:
    """Return a pattern once for each package folder, or just once if it has no `{package}`."""
    if "{package}" not in pattern:
        return [pattern]
    return [pattern.replace("{package}", folder) for folder in folders]
