"""Chooses the device code that a GPU would run, by the rules of the driver."""

from collections.abc import Collection
from typing import NamedTuple

_EMBEDDED_GPUS = (87, 88, 101)  # They share their machine code with no other GPU.


class CannotRetarget(Exception):
    """A command must keep its code for other GPUs. The message is the reason, for the profile."""


class Code(NamedTuple):
    kind: str
    """elf, ptx, or nvvm as in nvcc's plan, link for a device link's code, or other."""
    real: str
    """The architecture that it is for, such as 121a."""
    virtual: str
    """The architecture of the PTX that it is made from."""


def has_code_for_other_gpus(codes: Collection[Code], gpu: int) -> bool:
    """Return whether a command makes any code that this GPU would never use."""
    used = _used_machine_code(codes, gpu)
    used_ptx = {_number(code.virtual) for code in used}
    return (
        used != _machine_code(codes)
        or any(code.kind == "ptx" and _number(code.virtual) not in used_ptx for code in codes)
        or any(code.kind in ("nvvm", "other") and not _runs_on(code.real, gpu) for code in codes)
    )


def choose_code(codes: Collection[Code], gpu: int) -> set[tuple[str, str]]:
    """Return the real and the virtual architecture of each piece of machine code to make."""
    if used := _used_machine_code(codes, gpu):
        return {(code.real, code.virtual) for code in used}
    if all(code.kind == "link" for code in codes):
        # A link with no relocatable code makes an empty unit, which suits any GPU.
        return {(str(gpu), str(gpu))}

    usable_ptx = [c.virtual for c in codes if c.kind == "ptx" and _compiles_for(c.virtual, gpu)]
    if not usable_ptx:
        raise CannotRetarget("none of its code can run on this GPU")
    best = max(usable_ptx, key=lambda arch: (_number(arch), ("", "f", "a").index(_suffix(arch))))
    family_ptx = [arch for arch in usable_ptx if _suffix(arch) == "f"]
    if family_ptx and not _suffix(best):
        raise CannotRetarget(f"the driver could choose compute_{min(family_ptx)} or compute_{best}")
    return {(f"{gpu}{_suffix(best)}", best)}


def deciding_code(codes: Collection[Code]) -> set[Code]:
    """Return the code that counts. A device link follows its compile, so it counts only alone."""
    return {code for code in codes if code.kind != "link"} or set(codes)


def _machine_code(codes: Collection[Code]) -> set[Code]:
    return {code for code in deciding_code(codes) if code.kind in ("elf", "link")}


def _used_machine_code(codes: Collection[Code], gpu: int) -> set[Code]:
    """Return the newest machine code that runs, and all family code, for the driver to choose."""
    runnable = [code for code in _machine_code(codes) if _runs_on(code.real, gpu)]
    newest = max((_number(code.real) for code in runnable), default=0)
    return {code for code in runnable if _number(code.real) == newest or _suffix(code.real) == "f"}


def _runs_on(arch: str, gpu: int) -> bool:
    number = _number(arch)
    if _suffix(arch) == "a" or number in _EMBEDDED_GPUS:
        return number == gpu
    return number // 10 == gpu // 10 and number <= gpu


def _compiles_for(arch: str, gpu: int) -> bool:
    return _runs_on(arch, gpu) if _suffix(arch) else _number(arch) <= gpu


def _number(arch: str) -> int:
    return int(arch.rstrip("af") or 0)


def _suffix(arch: str) -> str:
    return arch.lstrip("0123456789")
