"""The page that `status` shows with no argument."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import click

from imgbuild.cli import draw
from imgbuild.core.display import duration
from imgbuild.engine.node import HERE
from imgbuild.fleet.status import Status
from imgbuild.operations.overview import Gated, GroupStatus, Overview, ReleaseStatus

WIDTH = 80
_Row = tuple[str, ...]


def data(overview: Overview) -> dict[str, Any]:
    groups = [
        {
            "group": group.group,
            "tag": group.tag,
            "identity": group.promoted and group.promoted.identity,
            "release": group.promoted and group.promoted.release,
            "promoted": group.promoted and group.promoted.when,
            "rolled_back": group.rolled_back,
            "nodes": [*map(asdict, group.nodes)],
        }
        for group in overview.groups
    ]
    return {
        "releases": [*map(asdict, overview.releases)],
        "groups": groups,
        "nodes": [*map(asdict, overview.nodes)],
        "builds": [build.model_dump() for build in overview.builds],
        "unreachable": overview.unreachable,
    }


def text(overview: Overview) -> str:
    releases = [row for release in overview.releases for row in _release_rows(release)]
    parts = [_table([("release", "", "image", "gates and scores"), *releases])] if releases else []
    parts += map(_group, overview.groups)
    # This engine's tags are above, so it is listed only for its containers.
    if synced := [one for one in overview.nodes if one.node != HERE or one.running]:
        rows = [(one.tag.rpartition(":")[2], *_node_row(one, with_release=False)) for one in synced]
        parts.append(_table([("release", "node", "has", "runs"), *rows]))
    for build in overview.builds:
        title = f"{build.command} {build.tag} has run for {duration(time.time() - build.began)}"
        steps = [(f"  {name}", progress or "running") for name, progress in build.steps.items()]
        lines = [_table([(f"{title}, by {build.by}",)]), _table(steps)]
        parts.append("\n".join(filter(None, [*lines, build.log and f"  log: {build.log}"])))
    errors = [
        ("error" if name in overview.missing else "warning", f"{name}: {cause}")
        for name, cause in overview.unreachable.items()
    ]
    parts += [_table(errors)] if errors else []
    page = "\n\n".join(parts) or "This workspace has no releases and no groups."
    return "\n".join(piece for line in page.split("\n") for piece in _folded(line))


def _folded(line: str) -> Iterator[str]:
    """Break a line that one long path or URL makes too wide."""
    while len(click.unstyle(line)) > WIDTH:
        end = WIDTH + len(line) - len(click.unstyle(line))
        end = line.rfind("/", WIDTH // 2, end) + 1 or end
        yield line[:end]
        line = f"    {line[end:]}"
    yield line


def _table(rows: Sequence[_Row]) -> str:
    return draw.table(rows, WIDTH)


def _release_rows(release: ReleaseStatus) -> Iterator[_Row]:
    name = release.release
    if release.error:
        yield name, "error", "", release.error
    elif not (release.tagged or release.candidate):
        yield name, "no image", "", ""
    for kind, image in (("tagged", release.tagged), ("candidate", release.candidate)):
        if image:
            yield name, kind, image.identity[:12], "\n".join(_gates(image))
            name = ""


def _gates(image: Gated) -> Iterator[str]:
    passed = Counter(image.gates.values())["pass"]
    others = [f"{name}: {state}" for name, state in image.gates.items() if state != "pass"]
    yield (
        "; ".join([f"{passed} of {len(image.gates)} pass", *others])
        if image.gates
        else "no results"
    )
    for gate, scores in image.scores.items():
        yield f"{gate}: " + ", ".join(f"{name} {value:g}" for name, value in scores.items())
    if not image.is_current:
        yield "built from another lock, or on no engine here"
    if image.rolled_back:
        yield f"rolled back {image.rolled_back}"


def _group(group: GroupStatus) -> str:
    title = f"{group.group}: nothing has been promoted"
    if move := group.promoted:
        how = f"rolled back {group.rolled_back}" if group.rolled_back else f"promoted {move.when}"
        title = f"{group.tag} is {move.release} {move.identity[:12]}, {how}"
    rows = [("  node", "has", "runs")]
    for node in group.nodes:
        name, has, runs = _node_row(node, with_release=True)
        if move and not node.error and node.tagged != move.identity:
            runs += "\nits tag is not the group's"
        rows.append((f"  {name}", has, runs))
    return "\n".join([_table([(title,)]), *([_table(rows)] if group.nodes else [])])


def _node_row(node: Status, *, with_release: bool) -> tuple[str, str, str]:
    def image(identity: str) -> str:
        release = node.releases.get(identity) if with_release else None
        return f"{release} {identity[:12]}" if release else identity[:12]

    runs = [
        f"{name} {image(identity)}" + ("" if identity == node.tagged else " (not the tagged image)")
        for name, identity in node.running.items()
    ]
    has = "error" if node.error else image(node.tagged or "-") + (" warm" if node.warm else "")
    return node.node, has, "\n".join(runs) or "-"


def release_text(nodes: Sequence[Status]) -> str:
    """Return the table of `status RELEASE`."""
    rows = [(one, *_node_row(one, with_release=False)) for one in nodes]
    cells = [(name, one.tag, has, one.error or runs) for one, name, has, runs in rows]
    return draw.table([("node", "tag", "tagged", "running"), *cells])
