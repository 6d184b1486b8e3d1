"""Works out the version that each entry of `python.upgrades` asks for."""

import json
from collections.abc import Mapping

from packaging.version import InvalidVersion, Version

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.python.solving.request import Request, Upgrade
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.release import NamedVersion


def upgrades_of(recipe: Recipe, request: Request, trees: Mapping[str, Tree]) -> dict[str, Upgrade]:
    """Leaves out each package whose version the release chooses in another way."""
    upgrades = {}
    for name, given in request.python.upgrades.items():
        place = given.named_in
        where = recipe.where("python", "upgrades", name)
        named = (
            _read(place, trees[place.source], where) if place and place.source in trees else None
        )
        if named and Version(named) >= Version(given.at_least or "0"):
            upgrade = Upgrade(named, is_exact=True)
        elif given.at_least:
            upgrade = Upgrade(given.at_least, is_exact=False)
        else:
            continue
        is_chosen = name in request.active_overrides or any(
            one.name == name and not one.allows(upgrade.version) for one in request.wanted["run"]
        )
        if not is_chosen:
            upgrades[name] = upgrade
    return upgrades


def _read(place: NamedVersion, tree: Tree, where: str) -> str | None:
    """None if this version of the source lacks the file or the key, or leaves the value empty."""
    try:
        value = json.loads(tree.read_through_links(place.file) or b"{}")
        for key in place.key.split("."):
            value = value.get(key, {})
        return str(Version(value)) if value else None
    except (ValueError, AttributeError, TypeError, InvalidVersion) as error:
        raise CheckFailed(
            f"{where}: {place.source}:{place.file} has no version at {place.key}: {error}",
            "Patch that file, or correct 'named_in'.",
        ) from None
