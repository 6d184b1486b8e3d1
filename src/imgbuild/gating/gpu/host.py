"""This machine's NVIDIA GPU and driver, detected without a container."""

import re
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from imgbuild.core import events, process
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.client import Engine

SYS = Path("/sys")
NVIDIA_SMI = "nvidia-smi"
_NVIDIA_DISPLAY_CONTROLLER = re.compile(r"pci:v000010DE\w*bc03")
_CUDA_VERSION = re.compile(r"CUDA (?:UMD )?Version *: *(\d+\.\d+)")  # "UMD" from driver 610 on.


@dataclass(frozen=True)
class Host:
    has_gpu: bool
    cuda: str = ""
    """The newest CUDA version that its driver supports."""
    problem: str = ""
    """Why its driver does not work."""


class GpuProcess(NamedTuple):
    pid: int
    name: str
    gpu_memory: int
    """In bytes, or 0 if the driver does not say."""


def is_local(engine: Engine) -> bool:
    return bool(engine.info.get("Name") == socket.gethostname())


def examine_host() -> Host:
    if not shutil.which(NVIDIA_SMI):
        is_loaded = (SYS / "module/nvidia").exists()
        return Host(_has_card(), problem="" if is_loaded else "the NVIDIA driver is not loaded")
    result = process.run([NVIDIA_SMI], timeout=30)
    if not result.ok:
        cause = (result.err or result.text).partition("\n")[0]
        return Host(_has_card(), problem=f"nvidia-smi failed: {cause}")
    return Host(has_gpu=True, cuda=cuda_version_in(result.text))


def driver_cuda_version() -> str:
    """Return the newest CUDA version that this machine's driver supports, or the empty string."""
    if not shutil.which(NVIDIA_SMI):
        return ""
    host = examine_host()
    if host.problem:
        events.warn(Warn.MACHINE, f"the driver's version is unknown: {host.problem}")
    return host.cuda


def compute_processes() -> list[GpuProcess]:
    """Return the processes that have a CUDA context."""
    if not shutil.which(NVIDIA_SMI):
        return []
    query = ["--query-compute-apps=pid,process_name,used_memory", "--format=csv,noheader,nounits"]
    output = process.run([NVIDIA_SMI, *query], timeout=30).text
    rows = re.findall(r"^(\d+), (.*), (\d*)[^,\n]*$", output, re.MULTILINE)
    # A process may put its whole command line, with any secret in it, into its name.
    return [
        GpuProcess(int(pid), Path(name.partition(" -")[0]).name, int(mib or 0) << 20)
        for pid, name, mib in rows
    ]


def cuda_version_in(header: str) -> str:
    """Return the CUDA version in the header that nvidia-smi prints, or the empty string."""
    match = _CUDA_VERSION.search(header)
    return match[1] if match else ""


def _has_card() -> bool:
    aliases = (path.read_text() for path in SYS.glob("bus/pci/devices/*/modalias"))
    return any(map(_NVIDIA_DISPLAY_CONTROLLER.match, aliases))
