from dataclasses import asdict
from pathlib import Path

import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.operations import checkout as operation
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
@click.argument("source")
@click.argument("target", metavar="DIR", type=click.Path(path_type=Path))
@options.value("--edit", "PATCH", "Stop at this patch, and leave it as the uncommitted change.")
@options.offline
def checkout(
    workspace: Workspace, release: str, source: str, target: Path, edit: str | None, offline: bool
) -> cli.Answer:
    """Write the tree of SOURCE that would be built into DIR: merged, patched, with its submodules.

    SOURCE may also be SOURCE/DEPENDENCY, a package of an overlay, or python/PACKAGE.
    DIR is a git repository, so `git diff` there gives a patch.
    """
    task = cli.task(workspace, release, offline=offline)
    tree, problems = operation.checkout(task, source, target, edit)
    lines = [draw.findings(problems)] if problems else []
    lines.append(f"{target} holds {source}, tree {tree}.")
    data = {"folder": str(target), "tree": tree, "findings": [*map(asdict, problems)]}
    return cli.Answer(data, "\n".join(lines))
