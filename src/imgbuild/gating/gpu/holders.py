"""Lists the containers and processes that hold a machine's GPU. imgbuild never stops one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgbuild.engine.client import Engine
from imgbuild.gating.gpu.host import compute_processes, is_local

_SMALLEST_MODEL = 1 << 30  # A process with less GPU memory is taken for part of a desktop.
_CDI_GPU = re.compile(r"nvidia\.com/\w*gpu=")


@dataclass(frozen=True)
class Holder:
    name: str
    may_serve: bool = True
    """It may be serving a model. Any container may, since one that starts uses no memory yet."""


def gpu_holders(engine: Engine) -> list[Holder]:
    """Return what holds the GPU. Processes are listed only if the engine is on this machine."""
    containers = engine.containers()
    holders = [Holder(_name(container)) for container in containers if has_gpu(container)]
    for pid, program, gpu_memory in compute_processes() if is_local(engine) else ():
        # A privileged container can use the GPU without having asked for it.
        name = next(_containers_of(pid, containers), f"{program} (process {pid})")
        if name not in (holder.name for holder in holders):
            holders.append(Holder(name, gpu_memory >= _SMALLEST_MODEL))
    return holders


def has_gpu(container: Mapping[str, Any]) -> bool:
    """Return whether a container was given a GPU, from its `docker inspect`."""
    config = container["HostConfig"]
    return (
        any(map(_is_for_gpu, config.get("DeviceRequests") or ()))
        or any(one["PathOnHost"].startswith("/dev/nvidia") for one in config.get("Devices") or ())
        or (config.get("Runtime", "").startswith("nvidia") and _asks_runtime(container["Config"]))
    )


def _is_for_gpu(request: Mapping[str, Any]) -> bool:
    devices = request.get("DeviceIDs") or ()
    if request.get("Driver") == "cdi":
        return any(map(_CDI_GPU.search, devices))
    return request.get("Driver", "") in ("", "nvidia") and bool(request.get("Count", 1) or devices)


def _asks_runtime(config: Mapping[str, Any]) -> bool:
    """Return whether a container's variables make NVIDIA's runtime give it a GPU."""
    env = dict(line.partition("=")[::2] for line in config.get("Env") or ())
    is_legacy_image = env.get("CUDA_VERSION") and not env.get("NVIDIA_REQUIRE_CUDA")
    listed = env.get("NVIDIA_VISIBLE_DEVICES", "all" if is_legacy_image else "")
    devices = {device.strip() for device in listed.split(",")} - {"", "none"}
    return bool(devices) and "void" not in devices


def _containers_of(pid: int, containers: list[dict[str, Any]]) -> Iterator[str]:
    try:
        groups = Path(f"/proc/{pid}/cgroup").read_text()
    except OSError:
        groups = ""
    return (_name(container) for container in containers if container["Id"] in groups)


def _name(container: Mapping[str, Any]) -> str:
    return str(container["Name"]).lstrip("/")
