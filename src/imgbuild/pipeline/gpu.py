"""Checks before the compile whether the gates will be able to use the GPU."""

from collections.abc import Iterable, Mapping

from imgbuild.core import events
from imgbuild.core.errors import MissingResource
from imgbuild.core.warning_kinds import Warn
from imgbuild.cuda.arch import Arch
from imgbuild.engine.client import Engine
from imgbuild.gating.gpu.access import BaseAccess, is_emulated, try_base
from imgbuild.gating.gpu.host import driver_cuda_version, is_local
from imgbuild.gating.gpu.machine import Machine, need_of
from imgbuild.gating.gpu.refusal import NO_GPU, Refusal
from imgbuild.inputs.base.image import BaseImage
from imgbuild.pipeline.assemble import Options
from imgbuild.recipe.environment import laid_over
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock

_DRIVER_VARIABLES = ("NVIDIA_", "CUDA_", "LD_LIBRARY_PATH")
_OVERRIDE = "Fix this, or build a candidate anyway with --ignore-resources."


def check_gpu(recipe: Recipe, base: BaseImage, lock: Lock, options: Options) -> str:
    """Return the newest CUDA version that the image's containers will have, if that is known."""
    on_host = driver_cuda_version() if is_local(base.engine) else ""
    every_gate = recipe.gates_for(lock=lock)
    gates = {name: gate for name, gate in every_gate.items() if gate.gpu}
    if not gates and not on_host:
        return ""
    access = _try_base(recipe, base, options)
    is_short = _warn_of_shortage(base.engine, access, gates)
    if isinstance(access, Refusal):
        if gates and not is_short:
            _report(access, gates.values(), options)
        return on_host
    target = Arch.parse(lock.cuda_arch)
    gpu = access.capability
    if gpu and not target.is_meant_for(gpu) and "capability" in gates:
        events.warn(
            Warn.MACHINE,
            f"the image is for {target} and this GPU is {gpu}, so its gates will fail here",
        )
    return access.cuda or on_host


def _try_base(recipe: Recipe, base: BaseImage, options: Options) -> BaseAccess | Refusal:
    """Test the GPU with the base image, plus the release's variables that the driver reads."""
    engine = base.engine
    if is_emulated(engine, base.platform):
        return Refusal(f"no GPU for {base.platform} on {engine.info['Architecture']}")
    try:
        image = base.provide()
    except MissingResource as error:
        if not options.builder:
            raise
        events.warn(Warn.MACHINE, f"the GPU is not checked before the compile: {error.message}")
        return BaseAccess("", None)
    inherited = engine.inspect([image])[0].env
    env = {
        name: value
        for name, value in laid_over(recipe.release.environment, inherited).items()
        if name.startswith(_DRIVER_VARIABLES)
    }
    return try_base(recipe.workspace, engine, image, env)


def _warn_of_shortage(
    engine: Engine, access: BaseAccess | Refusal, gates: Mapping[str, Gate]
) -> bool:
    """Warn of a shortage, and return whether there is one. It may be over after the compile."""
    if not gates:
        return False
    report = access.cause if isinstance(access, Refusal) else access.report
    machine = Machine.of(engine, report)
    for name, gate in gates.items():
        if shortage := machine.shortage(need_of(name, gate)):
            effect = f"the gate {name} cannot run on this machine as it is now"
            events.warn(Warn.MACHINE, f"{effect}: {shortage.message}\n{shortage.advice}")
            return True
    return False


def _report(refusal: Refusal, gates: Iterable[Gate], options: Options) -> None:
    """Raise only if the machine has a GPU that a required gate needs and cannot use."""
    is_required = any(not (gate.optional or gate.advisory) for gate in gates)
    if refusal.has_gpu and is_required and not options.ignore_resources:
        raise MissingResource(refusal.cause, f"{_OVERRIDE} {refusal.advice}".strip())
    effect = "the image will stay a candidate" if is_required else "the GPU's gates will not run"
    if refusal == NO_GPU:
        events.note(f"{effect}: {refusal.cause}")
    else:
        events.warn(Warn.MACHINE, f"{effect}: {refusal.cause}\n{refusal.advice}".strip())
