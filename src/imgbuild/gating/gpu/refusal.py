"""Why a container cannot have the GPU, and what to do about it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from imgbuild.engine.client import Engine
from imgbuild.engine.transport import last_line
from imgbuild.gating.gpu.host import Host, examine_host, is_local

_NOT_OFFERED = re.compile(
    "could not select device driver|unresolvable CDI devices|no known GPU vendor found"
)
_WRAPPING = re.compile(
    r"(?s).*(Error response from daemon|error during container init|, stderr): "
    r"|Auto-detected mode as \S+|(Run|See) 'docker run --help'.*|: unknown\.?$",
    re.MULTILINE,
)
_DRIVER_TOO_OLD = "unsatisfied condition"

_UPDATE_DRIVER = "Update the NVIDIA driver, or use a base with an older CUDA version."
_FIX_DRIVER = "Install the NVIDIA driver, or reboot if it was just updated. nvidia-smi must work."
_FIX_TOOLKIT = "Install nvidia-container-toolkit and restart Docker, or give Docker a CDI file."
_FIX_CDI = (
    "A CDI file may be stale or damaged. Generate it again, and remove any old copy: "
    "sudo nvidia-ctk cdi generate --output=/var/run/cdi/nvidia.yaml"
)
_ADVICE = {
    rf"{_DRIVER_TOO_OLD}|CUDA error (35|804)\)": _UPDATE_DRIVER,
    r"version mismatch|driver not loaded|load library failed|CUDA error 803\)": _FIX_DRIVER,
    r"CDI|mount|libcuda|CUDA error (100|999)\)": _FIX_CDI,
}


@dataclass(frozen=True)
class Refusal:
    cause: str
    advice: str = ""
    has_gpu: bool = False
    """The machine is known to have a GPU. A toolkit or a CDI file alone does not show that."""


NO_GPU = Refusal("no GPU")


def explain(engine: Engine, errors: Mapping[str, str]) -> Refusal:
    """Return the cause and its fix. `errors` has the output of `docker run` for each GPU option."""
    host = examine_host() if is_local(engine) else None
    has_gpu = bool(host and host.has_gpu)
    # `docker run` treats an invalid CDI file as a missing one. Only `info` shows the cause, and
    # for a folder that was made after Docker started, only once a container has asked for a device.
    with engine.api("info") as api:
        warnings = [text for text in api.info().get("Warnings") or () if text.startswith("CDI: ")]
    causes = refused(errors) + warnings
    if host and has_gpu and host.problem:
        return Refusal(f"no usable GPU: {'; '.join([host.problem, *causes])}", _FIX_DRIVER, has_gpu)
    if not causes:
        return _nothing_offered(engine, host)
    cause = "; ".join(causes)
    advice = next((fix for pattern, fix in _ADVICE.items() if re.search(pattern, cause)), "")
    return Refusal(f"no usable GPU: {cause}", advice, has_gpu or _DRIVER_TOO_OLD in cause)


def refused(errors: Mapping[str, str]) -> list[str]:
    """Return the cause for each option that the engine supports, and that still failed."""
    return [
        f"with {option}: {cause_in(output)}"
        for option, output in errors.items()
        if not _NOT_OFFERED.search(output)
    ]


def cause_in(output: str) -> str:
    """Return the cause in the output of a `docker run` that asked for the GPU."""
    if "Error response from daemon" not in output:  # The container started, and the driver failed.
        return re.sub(r"^\w+Error: ", "", last_line(output))
    return " ".join(_WRAPPING.sub("", output).split())


def _nothing_offered(engine: Engine, host: Host | None) -> Refusal:
    if host and not host.has_gpu:
        return NO_GPU
    folders = ", ".join(engine.info.get("CDISpecDirs") or ())
    cdi = f"no valid CDI file for nvidia.com/gpu=all in {folders}" if folders else "CDI is off"
    cause = f"Docker has no NVIDIA Container Toolkit, and {cdi}"
    if host:
        return Refusal(f"no usable GPU: {cause}", _FIX_TOOLKIT, has_gpu=True)
    return Refusal(f"no GPU: {cause}")
