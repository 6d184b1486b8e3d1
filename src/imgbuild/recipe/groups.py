"""The named groups of nodes in a workspace's fleet.yaml."""

import re
from collections.abc import Iterable, Mapping

from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.recipe import document
from imgbuild.recipe.document import Node
from imgbuild.recipe.load import TAG_NAME, read
from imgbuild.recipe.workspace import Workspace

FILE = "fleet.yaml"
HERE = "here"
"""The name of the engine that `docker` reaches."""
SCRATCH_SUFFIX = r"-(candidate|cluster|incoming|reproduced|shell|top|try|bisect)(\.\d+)?"
"""What a release's temporary tags end with."""

Groups = Mapping[str, tuple[str, ...]]


def file_of(workspace: Workspace) -> str | None:
    return workspace.find_yaml(FILE.removesuffix(".yaml"))


def read_groups(workspace: Workspace) -> Groups:
    """Return the nodes of each group. A workspace need not have the file."""
    if not (file := file_of(workspace)):
        return {}
    root = document.parse(read(workspace, file), file)
    groups = root.fields | {str(blank.value): blank for blank in root.blanks}
    releases = workspace.releases()
    for name, node in groups.items():
        # A group's name becomes a tag, beside those of the releases.
        if not TAG_NAME.fullmatch(name):
            advice = "Use only letters, digits, '.', '_' and '-'."
            raise BadInput(f"{node.where}: the group '{name}' cannot be an image's tag", advice)
        if name in (HERE, *releases) or re.search(rf"({SCRATCH_SUFFIX}|-[0-9a-f]{{12}})$", name):
            message = f"{node.where}: the group '{name}' has the name of a release or of its tag"
            raise BadInput(message, "Rename the group.")
    return {name: _members(name, node, groups) for name, node in groups.items()}


def expand(workspace: Workspace, names: Iterable[str]) -> tuple[str, ...]:
    """Return some nodes, with each group's own in its place, and each only once."""
    names = list(names)
    groups = read_groups(workspace) if names else {}
    return tuple(dict.fromkeys(node for name in names for node in groups.get(name, [name])))


def all_nodes(workspace: Workspace) -> tuple[str, ...]:
    return expand(workspace, read_groups(workspace))


def nodes_of(workspace: Workspace, group: str) -> tuple[str, ...]:
    if group not in (groups := read_groups(workspace)):
        advice = did_you_mean(group, groups) or f"Add a line such as '{group}: [spark-1, spark-2]'."
        raise BadInput(f"there is no group '{group}' in {workspace.root / FILE}", advice)
    return groups[group]


def _members(group: str, node: Node, groups: Mapping[str, Node]) -> tuple[str, ...]:
    members = node.value if isinstance(node.value, list) else []
    if not members or node.blanks:
        message = f"{node.where}: {group}: expected a list of nodes, such as [spark-1, spark-2]"
        raise BadInput(message)
    for member in members:
        if not (isinstance(name := member.value, str) and re.fullmatch(r"\w[^\s,]*", name)):
            raise BadInput(f"{member.where}: {group}: expected an ssh host, Docker context or URL")
        if name in groups and name != group:
            raise BadInput(f"{member.where}: {group}: '{name}' is a group", "List its nodes.")
    return tuple(dict.fromkeys(str(member.value) for member in members))
