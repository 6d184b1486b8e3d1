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
_OF_THE_PIN = ("url", "ref", "commit")
_SEEN_BY_COMPILES = ("sources", "toolchain", "cuda_arch", "python")


@dataclass
class Draft:
    """An intermediate release between the two ends, and the lock that it starts from."""

    data: Data
    lock: Lock
    taken: dict[Path, set[str]] = field(default_factory=dict)
    """For each list of patches or merges, the entries already taken from the bad end."""

    def relock(self, **update: Any) -> None:
        self.lock = self.lock.model_copy(update=update)


@dataclass(frozen=True, eq=False)
class Change:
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
    good: Side
    bad: Side
    remotes: Remotes
    _hidden_files: dict[str, set[str]] = field(default_factory=dict)

    def all(self) -> list[Change]:
        """Where the order is free, what compiles comes first, so that later steps share it."""
        settings = list(self._settings())
        packages = sorted(self._packages(), key=lambda change: not change.compiles)
        return [
            *self._system(),
            *(change for change in settings if change.compiles),
            *(change for name in self._shared_sources for change in self._commits(name)),
            *self._entries("merge"),
            *self._entries("patch"),
            *packages,
            *(change for change in settings if not change.compiles),
        ]

    def start(self) -> Draft:
        """The good end, under the bad one's name and gates, with the doubts that either accepts."""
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
        """The sources that both ends have, where both or neither have a repository."""
        old, new = (side.data.get("sources", {}) for side in (self.good, self.bad))
        return [
            name for name in new if name in old and old[name].get("from") == new[name].get("from")
        ]

    def _system(self) -> Iterator[Change]:
        good = self.good
        bad = self.bad

        def take(keys: tuple[str, ...], pins: dict[str, Any], draft: Draft) -> None:
            for key in keys:
                variation.put(draft.data, (key,), deepcopy(bad.data.get(key)))
            draft.relock(**pins)
            if "as_of" in keys and draft.lock.python:  # The Python packages stay, for now.
                draft.relock(
                    python=draft.lock.python.model_copy(update={"as_of": draft.data.get("as_of")})
                )

        if good.lock.base != bad.lock.base:
            detail = " -> ".join(
                f"{side.lock.base.image} {side.lock.base.key[:12]}" for side in (good, bad)
            )
            apply = partial(take, ("base", "platform"), {"base": bad.lock.base})
            yield Change("base", "", "", detail, self._compiles_anything, apply)
        if good.lock.debs != bad.lock.debs or any(
            good.data.get(k) != bad.data.get(k) for k in ("as_of", "apt")
        ):
            names = sorted(
                n
                for n in good.lock.debs | bad.lock.debs
                if good.lock.debs.get(n) != bad.lock.debs.get(n)
            )
            apply = partial(take, ("as_of", "apt"), {"apt": bad.lock.apt})
            detail = (
                f"'as_of' and the apt packages {', '.join(names)}" if names else "'as_of' and 'apt'"
            )
            yield Change("apt", "", "", detail, bool(names) and self._compiles_anything, apply)

    def _commits(self, name: str) -> Iterator[Change]:
        """Walk back to the merge base, and then forward along the first parents."""
        old, new = (side.data["sources"][name] for side in (self.good, self.bad))
        if old.get("commit") == new.get("commit"):
            return
        objects = self.remotes.objects
        pins = (
            s.lock.sources[name].model_copy(update={"url": d["url"]})
            for s, d in ((self.good, old), (self.bad, new))
        )
        commit_range(self.remotes, *pins)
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
            return Change(
                "commit",
                name,
                commit.hash,
                detail,
                self._is_native(name, edited),
                partial(move, to, url),
            )

        for commit in back:
            to = fork if commit is back[-1] else commit.parent
            yield change(commit, f"without {commit.subject}", str(to), old["url"])
        for commit in forward:
            yield change(commit, commit.subject, commit.hash, new["url"])

    def _is_native(self, owner: str, edited: set[str] | None) -> bool:
        """Whether editing these files needs a compile. None means that files are added or
        deleted."""
        release = self.bad.recipe.release
        name = owner.partition("/")[0]
        builders = [n for n in release.builds if name in (n, release.sources[n].from_)]
        is_hidden = name == owner and edited is not None
        return any(not (is_hidden and {*(edited or ())} <= self._hidden(n)) for n in builders)

    def _hidden(self, name: str) -> set[str]:
        if name not in self._hidden_files:
            self._hidden_files[name] = self._find_hidden(name)
        return self._hidden_files[name]

    def _find_hidden(self, name: str) -> set[str]:
        resolution = self.bad.resolved.resolution
        tree = resolution[Sources].resolved[name].trees.result
        return tree.entries.keys() - resolution[SourceProjects].projects[name].native.entries.keys()

    def _lists(self, side: Side, kind: str) -> dict[Path, dict[str, Data]]:
        """The patches or merges of each owner by name. A duplicate name becomes NAME (2)."""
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

    def _entries(self, kind: str) -> Iterator[Change]:
        olds = self._lists(self.good, kind)
        news = self._lists(self.bad, kind)
        for path in olds | news:
            old = olds.get(path, {})
            new = news.get(path, {})
            order = list(new)
            for before, name in zip([None, *old], old, strict=False):
                if name not in new:
                    order.insert(order.index(before) + 1 if before else 0, name)
            owner = variation.owner_of(path)
            for name in [*(n for n in old if n not in new), *new]:
                if old.get(name) != new.get(name):
                    how = (
                        "changed"
                        if name in old and name in new
                        else "added"
                        if name in new
                        else "removed"
                    )
                    side, names = (self.bad, new) if name in new else (self.good, old)
                    edited = (
                        _edited_by(side, owner, list(names).index(name))
                        if kind == "patch"
                        else None
                    )
                    apply = partial(_replace_entry, path, order, name, old, new)
                    yield Change(kind, owner, name, how, self._is_native(owner, edited), apply)

    def _packages(self) -> Iterator[Change]:
        good = self.good
        bad = self.bad
        if not (good.lock.python and bad.lock.python):
            return
        for name in sorted(good.lock.wheels | bad.lock.wheels):
            old = good.lock.wheels.get(name)
            new = bad.lock.wheels.get(name)
            if file_of(old) != file_of(new) or _lines(good.data, name) != _lines(bad.data, name):
                is_seen = any(pin and "build" in pin.groups for pin in (old, new))
                detail = " -> ".join(pin.version if pin else "none" for pin in (old, new))
                apply = partial(_replace_package, name, bad)
                yield Change(
                    "package", "", name, detail, is_seen and self._compiles_anything, apply
                )

    def _is_shared(self, path: Path) -> bool:
        """Whether both ends have the source, overlay or Python that a path lies in."""
        if path[0] == "sources":
            return path[1] in self._shared_sources
        return path[0] not in ("overlay", "python") or all(
            path[0] in s.data for s in (self.good, self.bad)
        )

    def _values(self, side: Side) -> dict[Path, Any]:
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

    def _settings(self) -> Iterator[Change]:
        old = self._values(self.good)
        new = self._values(self.bad)
        for path in old | new:
            if old.get(path) != new.get(path):
                detail = redact(f"{old.get(path, 'not set')} -> {new.get(path, 'not set')}")[:200]
                compiles = path[0] in _SEEN_BY_COMPILES and self._compiles_anything
                apply = partial(_replace_value, path, new.get(path))
                yield Change("setting", "", ".".join(path), detail, compiles, apply)


def file_of(pin: FilePin | None) -> str | None:
    return pin.sha256 if pin else None


def _is_a_pin(path: Path) -> bool:
    is_requirement = path[0] == "python" and path[1] in REQUIREMENT_LISTS
    return is_requirement or (path[0] == "sources" and path[2] in _OF_THE_PIN)


def _edited_by(side: Side, owner: str, index: int) -> set[str] | None:
    if owner not in side.resolved.resolution[Sources].resolved:
        return None
    before, after = side.resolved.resolution[Sources].resolved[owner].trees.around(index)
    return (
        set(after.changes_from(before)) if before.entries.keys() == after.entries.keys() else None
    )


def _lines(data: Data, name: str) -> dict[str, list[str]]:
    python = data["python"]
    return {
        key: [x for x in python.get(key, ()) if package_of(x) == name] for key in REQUIREMENT_LISTS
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
    taken = draft.taken.setdefault(path, set())
    taken.add(name)
    entries = ((new if one in taken else old).get(one) for one in order)
    variation.put(draft.data, path, deepcopy(list(filter(None, entries))) or None)


def _replace_package(name: str, bad: Side, draft: Draft) -> None:
    """The resolver keeps a locked version where it still fits."""
    python = draft.data["python"]
    for key, lines in _lines(bad.data, name).items():
        python[key] = [*(line for line in python.get(key, ()) if package_of(line) != name), *lines]
    assert draft.lock.python
    packages = {other: pin for other, pin in draft.lock.wheels.items() if other != name}
    if pin := bad.lock.wheels.get(name):
        packages[name] = pin
    draft.relock(
        python=draft.lock.python.model_copy(update={"packages": packages, "inputs": "0" * 64})
    )
