"""Fills an image's JIT caches once, by running what compiles into them."""

from dataclasses import dataclass, replace

from imgbuild.context import Context
from imgbuild.core.errors import BadInput, CheckFailed, MissingResource
from imgbuild.engine.files import embedded_lock
from imgbuild.engine.image import Image
from imgbuild.fleet.node import HERE
from imgbuild.fleet.warm import install_cache
from imgbuild.gating.gpu.access import find_gpu
from imgbuild.gating.gpu.machine import shortage_hiding
from imgbuild.image import jit
from imgbuild.pipeline.gate import run_gates
from imgbuild.recipe.gate import Gate

_COMMAND_GATE = "warm"
_COMMAND_TIMEOUT = 6 * 3600


@dataclass(frozen=True)
class Warmed:
    image: Image
    ran: list[str]
    size: int
    is_installed: bool


def warm(context: Context, command: str | None, *, again: bool) -> Warmed:
    recipe = context.recipe
    with context.exclusive():
        image = context.engine.image(recipe.tag) or context.engine.image(context.candidate)
        if not image:
            raise context.not_built(f"{context.engine} has no image {recipe.tag}")
        if not jit.folders_of(image):
            raise BadInput(
                f"{recipe.name} has no JIT caches", "Name their folders in 'jit.caches', and build."
            )
        access = find_gpu(recipe, image, context.engine)
        if shortage := shortage_hiding(context.engine, access):
            raise shortage
        gpu = access.gpu
        gates = {name: gate for name, gate in context.release.gates.items() if gate.keep_jit}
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
            jit.stored_caches(context.store, image)
            if on_cluster
            else jit.stored_cache(context.store, image, gpu)
        )
        if is_done and not (command or again):
            gates = {}
        else:
            _run(context, image, gates)
        entries = jit.stored_caches(context.store, image)
        if not entries:
            raise CheckFailed(
                "nothing was written to the folders in 'jit.caches'",
                "Correct them, or run something that compiles.",
            )
        return Warmed(
            image, list(gates), entries[0].size, install_cache(context, HERE, context.engine, image)
        )


def _run(context: Context, image: Image, gates: dict[str, Gate]) -> None:
    if not gates:
        advice = "Give a gate 'keep_jit: true', or give a command with --run."
        raise BadInput(f"nothing says how to fill the JIT caches of {context.recipe.name}", advice)
    release = context.release.model_copy(update={"gates": context.release.gates | gates})
    context = replace(context, recipe=replace(context.recipe, release=release))
    lock = embedded_lock(context.engine, image) or context.require_lock()
    for result in run_gates(context, lock, image, reuse=False, only=gates).receipt.gates:
        if result.gate in gates and result.state != "pass":
            kind = MissingResource if result.state == "not-run" else CheckFailed
            raise kind(
                f"{result.gate}: {result.state}: {result.detail}",
                f"See {result.log}" if result.log else "",
            )
