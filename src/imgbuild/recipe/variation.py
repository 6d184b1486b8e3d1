"""A release as plain data, which `try` and `bisect` edit to make their trials."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from imgbuild.core.errors import BadInput
from imgbuild.recipe.load import Recipe, Trial
from imgbuild.recipe.patch import Patch
from imgbuild.recipe.release import Release
from imgbuild.recipe.source import Merge

Data = dict[str, Any]
Path = tuple[str, ...]


def data_of(release: Release) -> Data:
    """Return every key that the release gives, even one that equals its default.

    Giving such a key can have a meaning of its own.
    """
    data = release.model_dump(mode="json", exclude_unset=True)
    for name, build in release.builds.items():
        if "rust" in build.model_fields_set and not build.rust:
            data["sources"][name]["build"]["rust"] = False  # None would mean that it is not given.
    return data


def varied(recipe: Recipe, data: Data, trial: Trial) -> Recipe:
    """Return the recipe of a trial whose release is `data`."""
    try:
        return replace(recipe, release=Release.model_validate(data), trial=trial)
    except ValidationError as error:
        raise BadInput(
            f"this variation is not a valid release: {error.errors()[0]['msg']}"
        ) from None


def leaves(data: Data, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and value of everything that is not a mapping, or is an empty one."""
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def put(data: Data, path: Path, value: Any) -> None:
    """Set the value at a path. None deletes it."""
    for key in path[:-1]:
        if value is None and key not in data:
            return
        data = data.setdefault(key, {})
    if value is None:
        data.pop(path[-1], None)
    else:
        data[path[-1]] = value


def kind_of_list(path: Path) -> str | None:
    """Return `patch` or `merge`, if a path leads to a list of those."""
    if path[0] in ("sources", "overlay", "python") and "build" not in path[2:]:
        if path[-1] == "patches" or path[:2] == ("python", "patches"):
            return "patch"
        if path[-1] == "merge":
            return "merge"
    return None


def owner_of(path: Path) -> str:
    """Return the owner of a list of patches or merges, as findings and the lock name it."""
    if path[0] == "python":
        return f"python/{path[-1]}"
    return path[2] if path[0] == "overlay" else "/".join(path[1:-1:2])


def name_of(kind: str, entry: Data) -> str:
    """Return the name of a patch or merge, as messages show it."""
    return Patch(**entry).name if kind == "patch" else Merge(**entry).label
