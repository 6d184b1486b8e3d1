"""Fetches a pinned commit, and fills in each of its submodules at the commit that it pins."""

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from imgbuild.core import process
from imgbuild.core.display import redact, some
from imgbuild.core.errors import BadInput, CheckFailed, Error
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.tree import SUBMODULE, Entry, Tree
from imgbuild.recipe.lock import Pin, TreePin
from imgbuild.recipe.values import is_url

MAX_PATH_DEPTH = 128


@dataclass(frozen=True)
class Selection:
    """Which submodules to fill in."""

    skipped: tuple[str, ...]
    """The patterns of `skip_submodules`."""
    only: tuple[str, ...] | None = None
    """CMake's GIT_SUBMODULES. None selects all."""
    recurse: bool = True
    kept: tuple[str, ...] = ()
    """Submodules that are filled in regardless of `only` and `recurse`."""
    seen: set[str] = field(default_factory=set)
    """The path of every submodule that `takes` was asked about."""

    def takes(self, path: str, *, is_nested: bool) -> bool:
        """Return whether to fill in a submodule, and record its path."""
        self.seen.add(path)
        folders = ("",) if self.only is None else tuple(f"{o.rstrip('/')}/" for o in self.only)
        listed = f"{path}/".startswith(folders) and (self.recurse or not is_nested)
        is_skipped = any(fnmatchcase(path, pattern) for pattern in self.skipped)
        return (listed or path in self.kept) and not is_skipped

    def unused(self) -> list[str]:
        """Return the patterns that matched no submodule, except `*`, which suits any tree."""
        patterns = (pattern for pattern in self.skipped if pattern != "*")
        return [p for p in patterns if not any(fnmatchcase(path, p) for path in self.seen)]


def full_commit(remotes: Remotes, url: str, commit: str, where: str) -> str:
    """Return a commit's hash if it is whole. Refuse a short one, which may become ambiguous."""
    if len(commit) == 40:
        return commit
    try:
        full = remotes.expand(url, commit)
    except Error:
        full = None
    advice = f"Write it in full: {full}" if full else "Write all 40 digits."
    raise BadInput(f"{where}: {commit} is a short hash", advice)


def clone(remotes: Remotes, url: str, commit: str, hint: str | None = None) -> Pin:
    """Fetch a commit into the store, and return its pin. `hint` is a ref that may lead to it."""
    remotes.fetch(url, commit, hint)
    parsed = remotes.objects.attempt("rev-parse", f"{commit}^{{commit}}", f"{commit}^{{tree}}")
    if not parsed.ok or not parsed.text.startswith(commit):
        raise CheckFailed(f"{commit} is in {url}, but is not a commit", "Pin the commit's hash.")
    return Pin(url=redact(url), commit=commit, tree=parsed.text[-40:])


def wrong_tree(pin: Pin, expected: str, where: str) -> Error:
    """Return the error for a commit whose tree is not the expected one."""
    if pin.tree.startswith(expected):
        return BadInput(f"{where}: {expected} is a short hash", f"Write it in full: {pin.tree}")
    return CheckFailed(
        f"{where} expects the tree {expected}, but the commit {pin.commit} has {pin.tree}",
        "One hash is wrong. Correct it, or update both with: imgbuild bump RELEASE SOURCE REF",
    )


def fill(
    remotes: Remotes,
    tree: Tree,
    url: str,
    selection: Selection,
    owner: str,
    findings: Findings,
    prefix: str = "",
) -> tuple[Tree, dict[str, Pin]]:
    """Return the tree with the selected submodules' files in place, and the submodules' pins.

    A submodule that fails is reported and left out. `prefix` is the tree's own path, if it is
    itself a submodule.
    """
    links = {path: e.blob for path, e in tree.entries.items() if e.mode == SUBMODULE}
    if not links:
        return tree, {}
    urls = _submodule_urls(tree, url)
    wanted = [path for path in links if selection.takes(prefix + path, is_nested=bool(prefix))]
    paths = [path for path in wanted if path in urls]
    for path in sorted(set(wanted) - urls.keys()):
        _report_without_url(tree, path, Subject(owner, "submodule", prefix + path), findings)

    def fill_submodule(path: str) -> tuple[Mapping[str, Entry], dict[str, Pin]]:
        full_path = prefix + path
        try:
            if not is_url(urls[path]):
                raise CheckFailed(f"{urls[path]!r} is not a git URL")
            if full_path.count("/") > MAX_PATH_DEPTH or not full_path.isprintable():
                raise CheckFailed("its path cannot be used")
            pin = clone(remotes, urls[path], links[path])
            inner = Tree.load(tree.objects, pin.tree)
            below = f"{full_path}/"
            inner, pins = fill(remotes, inner, urls[path], selection, owner, findings, below)
        except Error as error:
            error.advice += " If it is not needed, add it to 'skip_submodules'."
            error.advice = error.advice.strip()
            findings.fail(Subject(owner, "submodule", full_path), error)
            return {}, {}
        return inner.entries, {full_path: pin} | pins

    changes: dict[str, Entry | None] = dict.fromkeys(links)
    pins: dict[str, Pin] = {}
    filled = process.parallel(fill_submodule, paths)
    for path, (entries, inner_pins) in zip(paths, filled, strict=True):
        changes |= {f"{path}/{name}": entry for name, entry in entries.items()}
        pins |= inner_pins
    return tree.changed(changes), pins


def _report_without_url(tree: Tree, path: str, subject: Subject, findings: Findings) -> None:
    """Report a submodule that .gitmodules gives no URL for.

    It is usually a nested clone that was committed by mistake. That is an error only if a file of
    the tree names it.
    """
    search = ("grep", "-I", "-l", "-z", "-w", "-F", "-e", posixpath.basename(path), tree.hash)
    listed = os.fsdecode(tree.objects.attempt(*search).out).split("\0")[:-1]
    files = [entry.partition(":")[2] for entry in listed]
    if mentions := [file for file in files if posixpath.basename(file) != ".gitignore"]:
        message = f".gitmodules gives no URL for it, and it is named in {some(mentions)}"
        advice = "If the build does not need it, add it to 'skip_submodules'."
        findings.fail(subject, CheckFailed(message, advice))
    else:
        findings.ok(subject, "left out: .gitmodules gives no URL for it, and no file names it")


def as_cloned(objects: Objects, pin: TreePin) -> Tree:
    """Return the tree of a pin with its submodules filled in, before any merge or patch."""
    places = {"": pin.tree} | {f"{path}/": sub.tree for path, sub in pin.submodules.items()}
    entries = {
        prefix + path: entry
        for prefix, tree in places.items()
        for path, entry in Tree.load(objects, tree).entries.items()
        if entry.mode != SUBMODULE
    }
    return Tree(objects, entries)


def _submodule_urls(tree: Tree, parent: str) -> dict[str, str]:
    """Return the URL of each submodule in .gitmodules, by path. `parent` is the tree's own URL."""
    if ".gitmodules" not in tree.entries:
        return {}
    blob = tree.entries[".gitmodules"].blob
    result = tree.objects.attempt("config", "--blob", blob, "--no-includes", "--list", "-z")
    if not result.ok:
        raise CheckFailed(f"the .gitmodules of {parent} cannot be read: {result.err}")
    settings = dict(item.partition("\n")[::2] for item in os.fsdecode(result.out).split("\0"))
    return {
        path.rstrip("/"): _absolute_url(parent, settings.get(key.removesuffix("path") + "url", ""))
        for key, path in settings.items()
        if key.startswith("submodule.") and key.endswith(".path")
    }


def _absolute_url(parent: str, url: str) -> str:
    """Return a submodule's URL, which may be relative to that of its parent."""
    if not url.startswith(("./", "../")):
        return url
    match = re.match(r"[\w+]+://[^/]*|[^/]*:", parent)
    server = match[0] if match else ""
    return server + posixpath.normpath(f"{parent.removeprefix(server)}/{url}")
