"""The differences between the good and bad ends, as a sequence of changes."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from imgbuild.core.display import redact
from imgbuild.inputs.git.history import Commit, commit_range, commits
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.python.kind import SourceProjects
from imgbuild.inputs.sources.kind import Sources
from imgbuild.operations.bisect.sides import REQUIREMENT_LISTS, Side, package_of
from imgbuild.recipe import variation
from imgbuild.recipe.environment import AS_TEXT
from imgbuild.recipe.lock import FilePin, Lock
from imgbuild.recipe.variation import Data, Path

_NOT_OF_THE_IMAGE = ("name", "extends", "gates", "jobs", "labels")
_SYSTEM = ("base", "as_of", "apt", "platform")
_PIN_KEYS = ("url", "ref", "commit")
_SEEN_BY_COMPILES = ("sources", "toolchain", "cuda_arch", "python")


@dataclass
class Draft:
    """An intermediate release between the two ends, and the lock that it starts from."""

    data: Data
    lock: Lock
    taken: dict[Path, set[str]] = field(default_factory=dict)
    """For each list of patches or merges, the entries already taken from the bad end."""

    def relock(self, **update: Any) -> None:
        """Replace some fields of the lock."""
        self.lock = self.lock.model_copy(update=update)


@dataclass(frozen=True, eq=False)
class Change:
    """One difference between the ends. `apply` makes a draft take the bad end's side of it."""

    kind: str
    """`commit`, `merge`, `patch`, `package`, `setting`, `base`, `apt`, or `other`."""
    owner: str
    name: str
    detail: str
    compiles: bool
    apply: Callable[[Draft], None]

    def __str__(self) -> str:
        name = self.name[:12] if self.kind == "commit" else self.name
        return " ".join(filter(None, [self.owner, self.kind, name])) + f": {self.detail}"


@dataclass(frozen=True)
class Differences:
    """Splits the differences between two ends into changes that can be applied one by one."""

    good: Side
    bad: Side
    remotes: Remotes
    _hidden_files: dict[str, set[str]] = field(default_factory=dict)

    def all(self) -> list[Change]:
        """Return the changes, in the order in which they are applied.

        Where the order is free, those that compile come first, so that later steps share the
        compile.
        """
        settings = list(self._setting_changes())
        packages = sorted(self._package_changes(), key=lambda change: not change.compiles)
        return [
            *self._system_changes(),
            *(change for change in settings if change.compiles),
            *(change for name in self._shared_sources for change in self._commit_changes(name)),
            *self._list_changes("merge"),
            *self._list_changes("patch"),
            *packages,
            *(change for change in settings if not change.compiles),
        ]

    def start(self) -> Draft:
        """Return the good end, with the bad end's name and gates, and the doubts either accepts."""
        data = deepcopy(self.good.data)
        for key in _NOT_OF_THE_IMAGE:
            variation.put(data, (key,), deepcopy(self.bad.data.get(key)))
        for kind, cases in self.bad.data.get("accept", {}).items():
            if kind != AS_TEXT:
                data.setdefault("accept", {}).setdefault(kind, []).extend(cases)
        return Draft(data, self.good.lock)

    @property
    def _compiles_anything(self) -> bool:
        return bool(self.good.recipe.release.builds or self.bad.recipe.release.builds)

    @property
    def _shared_sources(self) -> list[str]:
        """The sources that both ends have, with the same `from` and `path`, or none."""
        old, new = (side.data.get("sources", {}) for side in (self.good, self.bad))
        return [
            name
            for name in new
            if name in old and all(old[name].get(k) == new[name].get(k) for k in ("from", "path"))
        ]

    def _system_changes(self) -> Iterator[Change]:
        """Yield a change for the base, and one for `as_of` and apt, where they differ."""
        good = self.good
        bad = self.bad

        def take(keys: tuple[str, ...], pins: dict[str, Any], draft: Draft) -> None:
            for key in keys:
                variation.put(draft.data, (key,), deepcopy(bad.data.get(key)))
            draft.relock(**pins)
            if "as_of" in keys and draft.lock.python:  # The Python packages stay, for now.
                python = draft.lock.python.model_copy(update={"as_of": draft.data.get("as_of")})
                draft.relock(python=python)

        if good.lock.base != bad.lock.base:
            detail = " -> ".join(
                f"{side.lock.base.image} {side.lock.base.key[:12]}" for side in (good, bad)
            )
            apply = partial(take, ("base", "platform"), {"base": bad.lock.base})
            yield Change("base", "", "", detail, self._compiles_anything, apply)
        old, new = good.lock.debs, bad.lock.debs
        if old != new or any(good.data.get(key) != bad.data.get(key) for key in ("as_of", "apt")):
            names = sorted(name for name in old | new if old.get(name) != new.get(name))
            apply = partial(take, ("as_of", "apt"), {"apt": bad.lock.apt})
            packages = f"the apt packages {', '.join(names)}" if names else "'apt'"
            detail = f"'as_of' and {packages}"
            yield Change("apt", "", "", detail, bool(names) and self._compiles_anything, apply)

    def _commit_changes(self, name: str) -> Iterator[Change]:
        """Yield a change for each commit of a source.

        They lead from the good commit back to the merge base, and then along the first parents to
        the bad commit.
        """
        old, new = (side.data["sources"][name] for side in (self.good, self.bad))
        if old.get("commit") == new.get("commit"):
            return
        objects = self.remotes.objects
        pins = (
            side.lock.sources[name].model_copy(update={"url": source_data["url"]})
            for side, source_data in ((self.good, old), (self.bad, new))
        )
        commit_range(self.remotes, *pins)  # Called only to fetch the history.
        forward = commits(objects, old["commit"], new["commit"], first_parent=True)[::-1]
        fork = forward[0].parent if forward else new["commit"]
        back = commits(objects, fork, old["commit"], first_parent=True) if fork else []

        def move(commit: str, url: str, draft: Draft) -> None:
            source = draft.data["sources"][name]
            source |= {"commit": commit, "url": url}
            if commit == new["commit"]:
                source["ref"] = new.get("ref")

        def change(commit: Commit, detail: str, to: str, url: str) -> Change:
            edited = objects.edited(commit.parent, commit.hash) if commit.parent else None
            compiles = self._needs_compile(name, edited)
            return Change("commit", name, commit.hash, detail, compiles, partial(move, to, url))

        for commit in back:
            to = fork if commit is back[-1] else commit.parent
            yield change(commit, f"without {commit.subject}", str(to), old["url"])
        for commit in forward:
            yield change(commit, commit.subject, commit.hash, new["url"])

    def _needs_compile(self, owner: str, edited: set[str] | None) -> bool:
        """Return whether editing these files of a source or dependency needs a compile.

        `edited` is None if files are added or deleted.
        """
        release = self.bad.recipe.release
        name = owner.partition("/")[0]
        built_sources = [n for n in release.builds if name in (n, release.sources[n].from_)]
        may_be_hidden = name == owner and edited is not None
        paths = edited or set()
        return any(not (may_be_hidden and paths <= self._hidden(n)) for n in built_sources)

    def _hidden(self, name: str) -> set[str]:
        """Return the files of a source that its compile does not see, at the bad end."""
        if name not in self._hidden_files:
            self._hidden_files[name] = self._find_hidden(name)
        return self._hidden_files[name]

    def _find_hidden(self, name: str) -> set[str]:
        resolution = self.bad.resolved.resolution
        tree = resolution[Sources].resolved[name].trees.result
        return tree.entries.keys() - resolution[SourceProjects].projects[name].native.entries.keys()

    def _lists(self, side: Side, kind: str) -> dict[Path, dict[str, Data]]:
        """Return each owner's patches or merges by name. A duplicate name becomes NAME (2)."""
        lists: dict[Path, dict[str, Data]] = {}
        for path, entries in variation.leaves(side.data):
            if variation.kind_of_list(path) == kind and self._is_shared(path):
                names = [variation.name_of(kind, entry) for entry in entries]
                counts = (names[: index + 1].count(name) for index, name in enumerate(names))
                unique = (
                    n if count == 1 else f"{n} ({count})"
                    for n, count in zip(names, counts, strict=True)
                )
                lists[path] = dict(zip(unique, entries, strict=True))
        return lists

    def _list_changes(self, kind: str) -> Iterator[Change]:
        """Yield a change for each patch, or each merge, that is added, changed or removed."""
        old_lists = self._lists(self.good, kind)
        new_lists = self._lists(self.bad, kind)
        for path in old_lists | new_lists:
            old = old_lists.get(path, {})
            new = new_lists.get(path, {})
            # The bad end's order, with each removed entry after the one that it followed.
            order = list(new)
            for before, name in zip([None, *old], old, strict=False):
                if name not in new:
                    order.insert(order.index(before) + 1 if before else 0, name)
            owner = variation.owner_of(path)
            for name in [*(n for n in old if n not in new), *new]:
                if old.get(name) != new.get(name):
                    how = "removed" if name not in new else "changed" if name in old else "added"
                    side, names = (self.bad, new) if name in new else (self.good, old)
                    index = list(names).index(name)
                    edited = _edited_by(side, owner, index) if kind == "patch" else None
                    apply = partial(_replace_entry, path, order, name, old, new)
                    yield Change(kind, owner, name, how, self._needs_compile(owner, edited), apply)

    def _package_changes(self) -> Iterator[Change]:
        """Yield a change for each Python package whose file or requirements differ."""
        good = self.good
        bad = self.bad
        if not (good.lock.python and bad.lock.python):
            return
        for name in sorted(good.lock.wheels | bad.lock.wheels):
            old = good.lock.wheels.get(name)
            new = bad.lock.wheels.get(name)
            old_lines, new_lines = (_requirements_on(side.data, name) for side in (good, bad))
            if file_of(old) != file_of(new) or old_lines != new_lines:
                is_for_builds = any(pin and "build" in pin.groups for pin in (old, new))
                detail = " -> ".join(pin.version if pin else "none" for pin in (old, new))
                apply = partial(_replace_package, name, bad)
                compiles = is_for_builds and self._compiles_anything
                yield Change("package", "", name, detail, compiles, apply)

    def _is_shared(self, path: Path) -> bool:
        """Return whether both ends have the source, overlay or Python that a path lies in."""
        if path[0] == "sources":
            return path[1] in self._shared_sources
        if path[0] in ("overlay", "python"):
            return path[0] in self.good.data and path[0] in self.bad.data
        return True

    def _setting_values(self, side: Side) -> dict[Path, Any]:
        """Return an end's settings by path, without those that other kinds of change cover.

        A file's entry, a build's `rust`, and a section that only one end has each count as one
        value.
        """
        values = {}
        for path, value in variation.leaves(side.data):
            if path == ("sources",) or path[0] in (*_NOT_OF_THE_IMAGE, *_SYSTEM):
                continue
            if path[0] == "accept" and path[1:] != (AS_TEXT,):  # Only that kind changes the image.
                continue
            if not self._is_shared(path):
                whole = path[:2] if path[0] == "sources" else path[:1]
                values[whole] = (
                    side.data["sources"][path[1]] if path[0] == "sources" else side.data[path[0]]
                )
            elif path[0] == "files":
                values[path[:2]] = side.data["files"].get(path[1]) if path[1:] else None
            elif path[0] == "sources" and path[2:4] == ("build", "rust"):  # False, or a mapping.
                values[path[:4]] = side.data["sources"][path[1]]["build"]["rust"]
            elif not (value == {} or variation.kind_of_list(path) or _is_a_pin(path)):
                values[path] = value
        return values

    def _setting_changes(self) -> Iterator[Change]:
        old = self._setting_values(self.good)
        new = self._setting_values(self.bad)
        for path in old | new:
            if old.get(path) != new.get(path):
                detail = redact(f"{old.get(path, 'not set')} -> {new.get(path, 'not set')}")[:200]
                compiles = path[0] in _SEEN_BY_COMPILES and self._compiles_anything
                apply = partial(_replace_value, path, new.get(path))
                yield Change("setting", "", ".".join(path), detail, compiles, apply)


def file_of(pin: FilePin | None) -> str | None:
    """Return the hash of a package's file, or None if there is no package."""
    return pin.sha256 if pin else None


def _is_a_pin(path: Path) -> bool:
    """Return whether a path leads to a source's pin or to a list of Python requirements."""
    is_requirement = path[0] == "python" and path[1] in REQUIREMENT_LISTS
    return is_requirement or (path[0] == "sources" and path[2] in _PIN_KEYS)


def _edited_by(side: Side, owner: str, index: int) -> set[str] | None:
    """Return the files that a source's patch edits.

    Return None if it adds or deletes files, or if the owner is not a source.
    """
    if owner not in side.resolved.resolution[Sources].resolved:
        return None
    before, after = side.resolved.resolution[Sources].resolved[owner].trees.around(index)
    has_same_paths = before.entries.keys() == after.entries.keys()
    return set(after.changes_from(before)) if has_same_paths else None


def _requirements_on(data: Data, name: str) -> dict[str, list[str]]:
    """Return the release's requirements on one package, by the key of their list."""
    python = data["python"]
    return {
        key: [line for line in python.get(key, ()) if package_of(line) == name]
        for key in REQUIREMENT_LISTS
    }


def _replace_value(path: Path, value: Any, draft: Draft) -> None:
    variation.put(draft.data, path, deepcopy(value))


def _replace_entry(
    path: Path,
    order: list[str],
    name: str,
    old: dict[str, Data],
    new: dict[str, Data],
    draft: Draft,
) -> None:
    """Make a draft take the bad end's version of one patch or merge."""
    taken = draft.taken.setdefault(path, set())
    taken.add(name)
    entries = ((new if entry_name in taken else old).get(entry_name) for entry_name in order)
    variation.put(draft.data, path, deepcopy(list(filter(None, entries))) or None)


def _replace_package(name: str, bad: Side, draft: Draft) -> None:
    """Make a draft take the bad end's requirements on a package, and its pin.

    The resolver keeps a locked version where it still fits.
    """
    python = draft.data["python"]
    for key, lines in _requirements_on(bad.data, name).items():
        python[key] = [*(line for line in python.get(key, ()) if package_of(line) != name), *lines]
    assert draft.lock.python
    packages = {other: pin for other, pin in draft.lock.wheels.items() if other != name}
    if pin := bad.lock.wheels.get(name):
        packages[name] = pin
    # No requirements have this digest, so the packages are resolved again.
    update = {"packages": packages, "inputs": "0" * 64}
    draft.relock(python=draft.lock.python.model_copy(update=update))
