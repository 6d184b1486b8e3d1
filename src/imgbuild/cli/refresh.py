from dataclasses import asdict
from pathlib import Path

import click

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.operations import refresh as operation
from imgbuild.operations.checkout import Editing
from imgbuild.recipe.workspace import Workspace


@cli.command
@click.argument("checked_out", metavar="DIR", type=click.Path(path_type=Path))
@options.offline
def refresh(workspace: Workspace, checked_out: Path, offline: bool) -> cli.Answer:
    """Write the changes in DIR back as the patch that `checkout --edit` made DIR for.

    A patch that is inherited, or that another release uses, stays as it is: this release gets a
    new file in its place.
    """
    editing = Editing.read(checked_out)
    task = cli.task(workspace, f"./{editing.release}", offline=offline)
    result = operation.refresh(task, editing, checked_out)
    lines = draw.listing("The patch now changes:", result.files)
    lines += draw.listing("Left out as ignored, unless you run 'git add -f':", result.ignored)
    lines.append(f"Wrote {' and '.join(result.written)}.")
    lines += draw.followers(result.followers)
    lines.append(f"Next: imgbuild lock {task.recipe.name}")
    return cli.Answer(asdict(result), "\n".join(lines))
