"""Fills an image's JIT caches once, by running what compiles into them."""

from dataclasses import dataclass, replace

from imgbuild.core.errors import BadInput, CheckFailed, MissingResource
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import Image
from imgbuild.engine.node import HERE
from imgbuild.fleet.warm import install_cache
from imgbuild.gating.gpu.access import find_gpu
from imgbuild.gating.gpu.machine import shortage_hiding
from imgbuild.image import jit
from imgbuild.pipeline.gate import run_gates
from imgbuild.pipeline.task import Task
from imgbuild.recipe.gate import Gate

_COMMAND_GATE = "warm"
_COMMAND_TIMEOUT = 6 * 3600


@dataclass(frozen=True)
class Warmed:
    image: Image
    ran: list[str]
    size: int
    is_installed: bool


def warm(task: Task, command: str | None, *, again: bool) -> Warmed:
    recipe = task.recipe
    with task.using_store():
        image = task.engine.image(recipe.tag) or task.engine.image(task.candidate)
        if not image:
            raise task.not_built(f"{task.engine} has no image {recipe.tag}")
        if not jit.folders_of(image):
            raise BadInput(
                f"{recipe.name} has no JIT caches", "Name their folders in 'jit.caches', and build."
            )
        access = find_gpu(recipe, image, task.engine)
        if shortage := shortage_hiding(task.engine, access):
            raise shortage
        gpu = access.gpu
        gates = {name: gate for name, gate in task.release.gates.items() if gate.keep_jit}
        if command:
            args = {"run": command}
            gates = {
                _COMMAND_GATE: Gate(
                    probe="command",
                    args=args,
                    gpu=bool(gpu),
                    timeout=_COMMAND_TIMEOUT,
                    keep_jit=True,
                )
            }
        on_cluster = any(gate.cluster for gate in gates.values())
        is_done = (
            jit.stored_caches(task.store, image)
            if on_cluster
            else jit.stored_cache(task.store, image, gpu)
        )
        if is_done and not (command or again):
            gates = {}
        else:
            _run(task, image, gates)
        entries = jit.stored_caches(task.store, image)
        if not entries:
            raise CheckFailed(
                "nothing was written to the folders in 'jit.caches'",
                "Correct them, or run something that compiles.",
            )
        return Warmed(
            image,
            list(gates),
            entries[0].size,
            install_cache(recipe, task.store, HERE, task.engine, image),
        )


def _run(task: Task, image: Image, gates: dict[str, Gate]) -> None:
    if not gates:
        advice = "Give a gate 'keep_jit: true', or give a command with --run."
        raise BadInput(f"nothing says how to fill the JIT caches of {task.recipe.name}", advice)
    release = task.release.model_copy(update={"gates": task.release.gates | gates})
    task = replace(task, recipe=replace(task.recipe, release=release))
    lock = embedded_lock(task.engine, image) or task.recipe.require_lock()
    for result in run_gates(task, lock, image, reuse=False, only=gates).receipt.gates:
        if result.gate in gates and result.state != "pass":
            kind = MissingResource if result.state == "not-run" else CheckFailed
            raise kind(
                f"{result.gate}: {result.state}: {result.detail}",
                f"See {result.log}" if result.log else "",
            )
