from pathlib import Path

from imgbuild.cli import command as cli
from imgbuild.cli import options
from imgbuild.core.display import size
from imgbuild.core.errors import BadInput
from imgbuild.engine.client import Engine
from imgbuild.operations import bundle as operation
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@cli.command
@options.optional_release
@options.value("-o --output", "FILE", "The archive to write.", type=options.FILE)
@options.flag("--with-base", "Put the base image in too.")
@options.flag("--with-artifacts", "Put the compiled artifacts in too, so that nothing is compiled.")
@options.value("--load", "FILE", "Check this archive, and load it.", type=options.FILE)
@options.offline
def bundle(
    workspace: Workspace,
    release: str | None,
    output: Path | None,
    with_base: bool,
    with_artifacts: bool,
    load: Path | None,
    offline: bool,
) -> cli.Answer:
    """Pack the recipe, lock, git objects and packages of RELEASE into one archive, or load one."""
    if load and not (release or output or with_base or with_artifacts):
        name = operation.load(load, workspace, Store(), Engine())
        text = f"Loaded {name}. Build it with: imgbuild build {name} --offline"
        return cli.Answer({"release": name}, text)
    if load or not (release and output):
        raise BadInput("give either RELEASE and -o FILE, or --load FILE")
    lock = operation.pack(
        cli.task(workspace, release, offline=offline),
        output,
        with_base=with_base,
        with_artifacts=with_artifacts,
    )
    file_size = output.stat().st_size
    data = {"release": lock.release, "file": str(output), "bytes": file_size}
    return cli.Answer(data, f"Wrote {output} ({size(file_size)}).")
