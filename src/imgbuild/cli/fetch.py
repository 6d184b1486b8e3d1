from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.core.display import plural, size
from imgbuild.operations import fetch as operation
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
@options.locked
def fetch(workspace: Workspace, release: str, locked: bool) -> cli.Answer:
    """Download every input of RELEASE into the store, and pull its base, for --offline.

    Files that are already in the store are checked against their hashes again.
    """
    task = cli.task(workspace, release)
    lock = operation.fetch(task, frozen=locked)
    pins = len([*lock.pins()])
    files = lock.stored()
    total = sum(pin.size for pin in files)
    text = (
        f"{task.store.root} has {plural(pins, 'git pin')} and "
        f"{plural(len(files), 'package')} ({size(total)}) for {task.recipe.name}."
    )
    data = {"store": str(task.store.root), "pins": pins, "packages": len(files), "bytes": total}
    return cli.Answer(data, text)
