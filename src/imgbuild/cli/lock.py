from dataclasses import replace

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.inputs.resolver import BUILT_IN, entries
from imgbuild.recipe.changes import compare_locks
from imgbuild.recipe.load import Recipe, load
from imgbuild.recipe.workspace import Workspace

_ALL = "*"


@cli.command
@options.release
@options.value(
    "--update",
    "[NAME]",
    "Resolve this again: base, apt, python, files, built-in, a source or a Python package. "
    "May be repeated. With no name, all of them.",
    multiple=True,
    is_flag=False,
    flag_value=_ALL,
)
@options.offline
def lock(workspace: Workspace, release: str, update: tuple[str, ...], offline: bool) -> cli.Answer:
    """Write versions/RELEASE.lock.json. Entries are resolved again when their inputs change."""
    task = cli.task(workspace, release, offline=offline)
    if _ALL in update:
        update = (*entries(task.release), *(name for name in update if name != _ALL))
    if BUILT_IN in update:
        task = replace(task, recipe=load(workspace, release, latest=True))
    resolved = task.relock(update=update)
    previous, new = resolved.resolution.previous, resolved.valid_lock()
    changes = compare_locks(previous, new) if previous else []
    name = f"versions/{task.recipe.lock_path.name}"
    written = new != previous
    lines = draw.listing("Changed:", [*map(str, changes)], 100)
    kept = _kept_commits(task.recipe, update)
    lines += draw.listing("Not updated:", kept, 100)
    state = "unchanged" if kept else "up to date"
    lines.append(f"Wrote {name}." if written else f"{name} is {state}.")
    data = {"lock": name, "written": written, "changes": [change._asdict() for change in changes]}
    return cli.Answer(data, "\n".join(lines))


def _kept_commits(recipe: Recipe, update: tuple[str, ...]) -> list[str]:
    """Return a line for each source that --update cannot move, as the release gives its commit."""
    return [
        f"{name}: {recipe.where('sources', name, 'commit')} gives its commit. "
        f"To move it: imgbuild bump {recipe.name} {name}{'' if source.ref else ' REF'}"
        for name, source in recipe.release.sources.items()
        if name in update and source.commit
    ]
