from dataclasses import asdict

import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.display import plural, size
from imgbuild.core.errors import BadInput
from imgbuild.core.findings import verdict
from imgbuild.engine.client import Engine
from imgbuild.engine.node import HERE
from imgbuild.operations.gc import Garbage, collect
from imgbuild.recipe.values import parse_size
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@cli.command
@options.value(
    "--keep",
    "N",
    "Earlier images to keep for each release and group. 0 also frees trials, rejected candidates "
    "on nodes, and deleted releases. Default: 2.",
    type=click.IntRange(min=0),
    default=2,
)
@options.value(
    "--keep-compiled",
    "SIZE",
    "The most recently used artifacts and compiler caches to keep. Default: 20GiB.",
    default="20GiB",
)
@options.nodes("--on nodes", "Also clean these nodes.")
@options.flag("--downloads", "Also remove unused files that their servers may no longer have.")
@options.flag("--dry-run", "List what would go, and remove nothing.")
def gc(
    workspace: Workspace,
    keep: int,
    keep_compiled: str,
    nodes: tuple[str, ...],
    downloads: bool,
    dry_run: bool,
) -> cli.Answer:
    """Remove old images and stored packages that no release, group, rollback or container needs.

    It cleans this engine, and the nodes of fleet.yaml, of cluster gates and of earlier syncs. Git
    objects and BuildKit's own cache are kept.
    """
    try:
        limit = 0 if keep_compiled == "0" else parse_size(keep_compiled)
    except ValueError as error:
        raise BadInput(f"--keep-compiled: {error}") from None
    garbage, failures = collect(
        workspace,
        Store(),
        Engine(),
        keep=keep,
        limit=limit,
        downloads=downloads,
        dry_run=dry_run,
        nodes=nodes,
    )
    verb = "Would remove" if dry_run else "Removed"
    stored = [item for item in garbage if item.kind == "store"]
    images = [_name(item) for item in garbage if item.kind == "image"]
    lines = draw.listing(f"{verb} {plural(len(images), 'image')}:", images, len(images))
    others = (item for item in garbage if item.kind not in ("store", "image", "results"))
    left = [f"{item.kind} {_name(item)}" for item in others]
    lines += draw.listing(f"{verb} what earlier runs have left:", left, len(left))
    lines.append(f"{verb} {size(sum(item.size for item in stored))} from the store.")
    lines += [draw.findings(failures)] if failures else []
    data = {
        "dry_run": dry_run,
        "garbage": [*map(asdict, garbage)],
        "findings": [*map(asdict, failures)],
    }
    return cli.Answer(data, "\n".join(lines), verdict(failures))


def _name(item: Garbage) -> str:
    return item.name if item.node == HERE else f"{item.name} on {item.node}"
