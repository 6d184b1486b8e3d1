"""The host resources that a gate's container gets, as options of `docker run`."""

from pathlib import Path

from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.gating.container import bind_mount
from imgbuild.gating.gpu.access import Access
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import Recipe

_AS_ROOT = ("arch", "symbols")  # They read every file that we built, and some may be root's alone.


def gate_options(
    recipe: Recipe, name: str, gate: Gate, image: Image, engine: Engine, access: Access | None
) -> list[str]:
    network = gate.network if access else "host"
    # torch's and vLLM's workers need more than Docker's 64 MiB. A host's own limit is half its
    # memory, of which only what is written is used.
    options = [f"--network={network}", f"--shm-size={engine.info['MemTotal'] // 2}"]
    if image.user and (gate.probe or name) in _AS_ROOT:
        options.append("--user=0")
    if gate.gpu and access:
        options.append(access.option)
    options += ["--ipc=host"] if gate.ipc == "host" else []
    options += ["--ulimit=memlock=-1"] if gate.memlock else []
    options += [f"--device={device}" for device in gate.devices]
    for target, source in gate.mounts.items():
        options.append(bind_mount(recipe.workspace.root / Path(source).expanduser(), target))
    return options
