"""Splits a source's tree into parts that change at different rates, to minimise rebuilds."""

import pathspec

from imgbuild.core.hashing import sha256
from imgbuild.inputs.git.tree import Tree
from imgbuild.recipe.source import Build
from imgbuild.store.records import Memo

# Build backends and git read these by themselves.
_NEVER_HIDDEN = ("!.gitignore", "!.gitattributes", "!/.gitmodules", "!/.git_archival.txt")
_OF_THE_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg", "MANIFEST.in")
_OF_RUST = ("!*.rs", "!Cargo.*", "!**/.cargo/**")

_HIDDEN = Memo("hidden", list[str])


def hidden_files(tree: Tree, folders: tuple[str, ...], build: Build) -> set[str]:
    """The files that `not_native` names. A link is never hidden, though its target may be."""
    if not build.not_native:
        return set()
    patterns = [
        line for pattern in build.not_native for line in _for_each_package(pattern, folders)
    ]
    patterns += [*(f"!/{build.in_tree(name)}" for name in _OF_THE_PROJECT), *_NEVER_HIDDEN]
    if build.rust:
        workspaces = (lock.rpartition("/")[0] for lock in build.rust.locks)
        patterns += [*_OF_RUST, *(f"!/{build.in_tree(one)}/**" for one in workspaces if one)]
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
    thin = {path for path in changed if path.startswith(prefixes)}
    earlier = {path: old if (old := unpatched.get(path)) and old.is_file else None for path in thin}
    return result.changed(earlier), result.only(thin)


def files_digest(tree: Tree, folders: tuple[str, ...]) -> str:
    """A digest of the package folders' tracked files, as the identity gate computes it."""
    prefixes = tuple(f"{folder}/" for folder in folders)
    listing = "".join(
        f"{entry.blob} {path}\n"
        for path, entry in sorted(tree.entries.items())
        if entry.is_file and path.startswith(prefixes)
    )
    return sha256(listing.encode(errors="surrogateescape"))


def _for_each_package(pattern: str, folders: tuple[str, ...]) -> list[str]:
    if "{package}" not in pattern:
        return [pattern]
    return [pattern.replace("{package}", folder) for folder in folders]
