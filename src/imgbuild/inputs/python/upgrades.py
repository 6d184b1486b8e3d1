"""Works out the version that each entry of `python.upgrades` asks for."""

import json
from collections.abc import Mapping

from packaging.version import Version

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.python.solving.request import Request, Upgrade
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.release import NamedVersion


def upgrades_of(recipe: Recipe, request: Request, trees: Mapping[str, Tree]) -> dict[str, Upgrade]:
    """Return the upgrade of each package, unless the release chooses its version in another way."""
    upgrades = {}
    for name, entry in request.python.upgrades.items():
        place = entry.named_in
        where = recipe.where("python", "upgrades", name)
        named = None
        if place and place.source in trees:
            named = _read_version(place, trees[place.source], where)
        if named and Version(named) >= Version(entry.at_least or "0"):
            upgrade = Upgrade(named, is_exact=True)
        elif entry.at_least:
            upgrade = Upgrade(entry.at_least, is_exact=False)
        else:
            continue
        is_chosen = name in request.active_overrides or any(
            need.name == name and not need.allows(upgrade.version) for need in request.wanted["run"]
        )
        if not is_chosen:
            upgrades[name] = upgrade
    return upgrades


def _read_version(place: NamedVersion, tree: Tree, where: str) -> str | None:
    """Return the version at a key of a JSON file in a source.

    Return None if this tree lacks the file or the key, or leaves the value empty.
    """
    try:
        value = json.loads(tree.read_through_links(place.file) or b"{}")
        for key in place.key.split("."):
            value = value.get(key, {})
        return str(Version(value)) if value else None
    except (ValueError, AttributeError, TypeError) as error:
        raise CheckFailed(
            f"{where}: {place.source}:{place.file} has no version at {place.key}: {error}",
            "Patch that file, or correct 'named_in'.",
        ) from None
