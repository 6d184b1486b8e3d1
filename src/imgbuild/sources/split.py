"""A source's tree in the parts that change at different rates, so that each costs the least."""

from dataclasses import dataclass

from pathspec import GitIgnoreSpec

from imgbuild.hashing import sha256
from imgbuild.sources.resolver import Trees
from imgbuild.sources.tree import Tree


@dataclass(frozen=True)
class Parts:
    native: Tree
    """All that a compile may read."""
    python: Tree
    """The native part and the package's files, less the changes that `patched` holds."""
    patched: Tree
    """The package's files that patches changed or added, and that no compile reads."""
    files: str
    """A digest of the package's tracked files, as the identity gate computes it."""


def split(trees: Trees, folders: tuple[str, ...], not_native: tuple[str, ...]) -> Parts:
    """`folders` are those of the installed packages. Every path is native unless named."""
    result, unpatched = trees.result, trees.unpatched
    prefixes = tuple(f"{folder}/" for folder in folders)
    patterns = [line for pattern in not_native for line in _for_each_package(pattern, folders)]
    native = result.entries.keys() - GitIgnoreSpec.from_lines(patterns).match_files(result.entries)
    installed = {path for path in result.entries if path.startswith(prefixes)}
    # A layer can replace a file but not delete one, so a deletion stays in the Python part.
    thin = (installed - native) & result.changes_from(unpatched).keys()
    python = result.only(native | installed).changed({p: unpatched.entries.get(p) for p in thin})
    listing = "".join(
        f"{result.entries[path].blob} {path}\n"
        for path in sorted(installed)
        if result.entries[path].is_file
    )
    digest = sha256(listing.encode(errors="surrogateescape"))
    return Parts(result.only(native), python, result.only(thin), digest)


def _for_each_package(pattern: str, folders: tuple[str, ...]) -> list[str]:
    if "{package}" not in pattern:
        return [pattern]
    return [pattern.replace("{package}", folder) for folder in folders]
