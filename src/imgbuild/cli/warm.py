from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.display import size
from imgbuild.image.jit import mounts_of
from imgbuild.operations import warm as operation
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.release
@options.value("--run command", "COMMAND", "Run this in the image, instead of the gates.")
@options.flag("--again", "Run the gates even if the store has caches already.")
def warm(workspace: Workspace, release: str, command: str | None, again: bool) -> cli.Answer:
    """Fill the JIT caches of RELEASE's image, keep them in the store, and install them here.

    The gates with `keep_jit` fill them. `sync` then carries them to each node with the same GPU
    and driver.
    """
    task = cli.task(workspace, release)
    warmed = operation.warm(task, command, again=again)
    mounts = mounts_of(warmed.image)
    data = {
        "identity": warmed.image.identity,
        "ran": warmed.ran,
        "size": warmed.size,
        "warm": warmed.is_installed,
        "warm_mounts": mounts,
    }
    lines = [f"The store has {size(warmed.size)} of JIT caches for {warmed.image.identity[:12]}."]
    lines += draw.listing("To use them, here or after a sync, run the image with:", mounts)
    return cli.Answer(data, "\n".join(lines))
