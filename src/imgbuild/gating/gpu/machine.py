"""The check before each use of a GPU, and after each failure on one: does the machine have room?

A shortage says nothing about an image. It keeps the tag back, and is never recorded as a verdict.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from imgbuild.core.display import size, some
from imgbuild.core.errors import MissingResource
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.gating.gpu.access import Access, use_gpu
from imgbuild.gating.gpu.holders import Holder, gpu_holders
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.probes import SERVING

_OUT_OF_MEMORY = re.compile(
    r"CUDA.{0,40}out of memory|CUDA error 2\)|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|CU\w+_STATUS_ALLOC_FAILED|Free memory on device .* is less than",
    re.IGNORECASE,
)
# Error 46: the GPU is in exclusive mode, and another process has it. Status 137: SIGKILL.
_CANNOT_START = re.compile(
    r"^.*(CUDA error (2|46)\)|(out of|insufficient|cannot allocate) memory|exit status 137).*",
    re.IGNORECASE | re.MULTILINE,
)
_IDLE_SHARE = 0.9  # With less free at its start, a gate is not to blame for running out.

_STOP = "Stop it yourself, and try again."
_FREE = "Free some memory, and try again."
_FLUSH = (
    "On a GB10, CUDA may not get the memory that the page cache holds. NVIDIA's remedy is to "
    "flush it: sudo sh -c 'sync; echo 3 > /proc/sys/vm/drop_caches'"
)


class Shortage(MissingResource):
    """The machine is busy, or short of memory."""

    def after(self, failure: str) -> "Shortage":
        """Return this shortage, with the first line of the failure that it has caused."""
        first = failure.partition("\n")[0]
        return Shortage(f"{self.message}\nThe gate started, and did not pass: {first}", self.advice)


@dataclass(frozen=True)
class Need:
    share: float
    """The part of the GPU's memory that must be free."""
    alone: bool = False
    """No model may be served beside it."""


KERNELS = Need(0.1)
WORKLOAD = Need(0.5)
SERVER = Need(0.5, alone=True)


def need_of(name: str, gate: Gate) -> Need:
    """Return the room that a gate needs.

    A gate that sees the host can load a model from there, and one with scores is a benchmark.
    """
    if (gate.probe or name) == SERVING or gate.cluster or gate.keep_jit:
        return SERVER
    return WORKLOAD if gate.depends_on_host or gate.scores else KERNELS


class Memory(NamedTuple):
    available: int
    """Includes the page cache, if the GPU shares the system's memory."""
    total: int
    free: int
    """What the driver can give at once."""


@dataclass(frozen=True)
class Machine:
    """An engine's machine at one moment."""

    holders: Sequence[Holder]
    report: str = ""
    """The output of gates/lib/driver.py or build/lib/host/driver.sh, or why it could not run."""

    @classmethod
    def of(cls, engine: Engine, report: str = "") -> "Machine":
        return cls(gpu_holders(engine), report)

    @property
    def serving(self) -> list[str]:
        return [holder.name for holder in self.holders if holder.may_serve]

    def shortage(self, need: Need) -> Shortage | None:
        """Return why a use of the GPU must not start, or None if there is room."""
        if error := _CANNOT_START.search(self.report):
            cause = error[0].removeprefix("no usable GPU: ")
            return Shortage(f"CUDA cannot start{self._while_held()}: {cause}", self._advice())
        if need.alone and self.serving:
            return Shortage(f"the machine is serving: {some(self.serving)} holds the GPU", _STOP)
        if (memory := self._memory()) and memory.available < need.share * memory.total:
            free = f"{size(memory.available)} of {size(memory.total)} of memory is free"
            message = f"{free}{self._while_held()}, and {size(need.share * memory.total)} is needed"
            return Shortage(message, _STOP if self.serving else _FREE)
        return None

    def shortage_behind(self, failure: str, need: Need, before: "Machine") -> Shortage | None:
        """Return the shortage that explains a failure's output. `self` is the machine after it."""
        if shortage := self.shortage(need):
            return shortage
        memory = before._memory()
        if memory and memory.free < _IDLE_SHARE * memory.total and _OUT_OF_MEMORY.search(failure):
            at_start = f"only {size(memory.free)} of {size(memory.total)} was free at the start"
            message = f"CUDA ran out of memory, and {at_start}{before._while_held()}"
            return Shortage(message, before._advice())
        return None

    def _memory(self) -> Memory | None:
        """Return the GPU's memory. Without the driver's report, use the system's, as on a GB10."""
        lines = re.findall(r"^Mem(Available|Total): +(\d+) kB", self.report, re.MULTILINE)
        system = {name: int(kib) << 10 for name, kib in lines}
        if gpu := re.search(r"^GPU memory: (\d+) (\d+) (\w+)$", self.report, re.MULTILINE):
            free = int(gpu[1])
            available = system.get("Available", free) if gpu[3] == "shared" else free
            return Memory(available, int(gpu[2]), free)
        if "Available" in system:
            return Memory(system["Available"], system["Total"], system["Available"])
        return None

    def _while_held(self) -> str:
        names = [holder.name for holder in self.holders]
        return f" while {some(names)} holds the GPU" if names else ""

    def _advice(self) -> str:
        return f"{_STOP} {_FLUSH}" if self.serving else _FLUSH


def examine(recipe: Recipe, image: Image, engine: Engine, access: Access) -> Machine:
    """Return the machine's state, by using the GPU from inside the image as a gate will."""
    report = use_gpu(recipe, image, engine, access.option) if access.gpu else access.why_not
    return Machine.of(engine, report)


def shortage_hiding(engine: Engine, access: Access) -> Shortage | None:
    """Return the shortage that hides a GPU, so that a busy machine is not taken to have none."""
    if access.gpu:
        return None
    machine = Machine.of(engine, access.why_not)
    if (shortage := machine.shortage(KERNELS)) or not machine.serving:
        return shortage
    return Shortage(f"{access.why_not}; {some(machine.serving)} holds the GPU", _STOP)


def killed(what: str) -> Shortage:
    return Shortage(f"{what} was killed, as happens when the machine runs out of memory", _FREE)
