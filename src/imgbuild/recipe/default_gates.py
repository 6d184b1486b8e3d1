"""The gates that a release has without naming them."""

from collections.abc import Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.recipe.gate import Gate
from imgbuild.recipe.release import Release
from imgbuild.recipe.wheel import direct_wheel


def default_gates(release: Release, own: Mapping[str, Gate], *, compiled: bool) -> dict[str, Gate]:
    """`own` are the gates that it names. Only they can make a release need a GPU."""
    has_python = bool(release.python or release.overlay)
    has_files = has_python or compiled or bool(release.files)
    gated = {name: is_given for name, is_given in named_packages(release).items() if is_gated(name)}
    starts_anew = release.entrypoint or release.cmd or release.user or release.workdir
    on_gpu = [gate for gate in own.values() if gate.gpu and not gate.advisory]
    gpu = Gate(gpu=True, optional=all(gate.optional for gate in on_gpu))
    # Where the tag needs a GPU anyway, no import has to be excused for the want of one.
    imports = Gate(probe="built_imports", gpu=not gpu.optional)
    candidates = {
        "identity": (Gate(), has_files),
        "arch": (Gate(), compiled or gated),
        "symbols": (Gate(), compiled or any(gated.values())),
        "entrypoint": (Gate(), has_files or starts_anew or "PATH" in release.env),
        "capability": (gpu, on_gpu),
        "ptx": (gpu, on_gpu and (compiled or gated)),
        "built-imports": (imports, has_python or compiled),
    }
    return {name: gate for name, (gate, applies) in candidates.items() if applies}


def named_packages(release: Release) -> dict[str, bool]:
    """Those of `python.packages`, each with whether it is given as a wheel's URL or path."""
    named = {}
    for text in release.python.packages if release.python else ():
        wheel = direct_wheel(text)
        named[wheel.name if wheel else canonicalize_name(Requirement(text).name)] = bool(wheel)
    return named


def is_gated(package: str) -> bool:
    """NVIDIA's libraries and torch choose among their own kernels, and load optional plug-ins."""
    return package != "torch" and not package.startswith("nvidia-")
