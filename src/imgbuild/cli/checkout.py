from dataclasses import asdict
from pathlib import Path
from shlex import quote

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
    DIR is a git repository, so `git diff` there gives a patch. With --edit, what no longer fits of
    the patch has conflict markers, and `refresh` writes the result back.
    """
    task = cli.task(workspace, release, offline=offline)
    tree, problems, conflicts = operation.checkout(task, source, target, edit)
    others = [one for one in problems if not (conflicts and one.item == edit)]
    lines = [draw.findings(others)] if others else []
    lines.append(f"{target} holds {source}, tree {tree}.")
    lines += draw.listing("Resolve the conflicts in:", conflicts)
    if edit:
        lines.append(f"To write the patch back, run: imgbuild refresh {quote(str(target))}")
    data = {"folder": str(target), "tree": tree, "findings": [*map(asdict, problems)]}
    return cli.Answer(data | {"conflicts": conflicts}, "\n".join(lines))
