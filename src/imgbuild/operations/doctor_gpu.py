"""Whether containers on an engine can use its GPU, as `doctor` reports it."""

from imgbuild.core.findings import Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.gating.gpu.access import is_emulated, try_base, try_empty_image
from imgbuild.gating.gpu.host import driver_cuda_version, is_local
from imgbuild.gating.gpu.machine import KERNELS, Machine
from imgbuild.gating.gpu.refusal import NO_GPU, Refusal
from imgbuild.recipe.workspace import Workspace

_BASES = "localhost/imgbuild-base"
_ELSEWHERE = "Build here, and on a machine with a GPU run: imgbuild verify RELEASE --promote"


def examine_gpu(findings: Findings, engine: Engine, workspace: Workspace) -> None:
    """Add findings on the GPU. They are only warnings, since a machine with none can build."""
    if refusal := try_empty_image(engine):
        cause = "no GPU, so the GPU's gates cannot run" if refusal == NO_GPU else refusal.cause
        findings.warn(Warn.MACHINE, "gpu", cause, refusal.advice or _ELSEWHERE)
        return
    # A base states which driver it needs, and only a base can load the driver's library.
    bases = [b for b in engine.images(f"reference={_BASES}") if not is_emulated(engine, b.platform)]
    by_base = {_name(base): try_base(workspace, engine, base.id, {}) for base in bases}
    reports = (one.cause if isinstance(one, Refusal) else one.report for one in by_base.values())
    if shortage := Machine.of(engine, "\n".join(reports)).shortage(KERNELS):
        findings.warn(Warn.MACHINE, "gpu", shortage.message, shortage.advice)
    refusals = {name: access for name, access in by_base.items() if isinstance(access, Refusal)}
    for name, refusal in refusals.items():
        findings.warn(Warn.MACHINE, "gpu", f"the base {name} has {refusal.cause}", refusal.advice)
    if not (refusals or shortage):
        cuda = driver_cuda_version() if is_local(engine) else ""
        driver = f", and the driver knows CUDA {cuda}" if cuda else ""
        findings.ok("gpu", f"containers get the GPU{driver}")


def _name(base: Image) -> str:
    return min((*base.tags, *base.digests), key=lambda name: name.startswith(_BASES))
