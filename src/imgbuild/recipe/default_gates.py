"""The gates that a release has without naming them."""

from collections.abc import Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.recipe.gate import Gate
from imgbuild.recipe.release import Release
from imgbuild.recipe.wheel import direct_wheel


def default_gates(release: Release, own: Mapping[str, Gate], *, compiled: bool) -> dict[str, Gate]:
    """Return the default gates that apply to a release.

    `own` are the gates that the release names itself. Only they can make it need a GPU.
    """
    has_python = bool(release.python or release.overlay)
    has_files = has_python or compiled or bool(release.files)
    packages = named_packages(release)
    gated = {name: is_direct for name, is_direct in packages.items() if is_gated(name)}
    changes_startup = release.entrypoint or release.cmd or release.user or release.workdir
    gpu_gates = [gate for gate in own.values() if gate.gpu and not gate.advisory]
    gpu_gate = Gate(gpu=True, optional=all(gate.optional for gate in gpu_gates))
    # If the tag needs a GPU anyway, import on the GPU, so that no import is excused for lacking
    # one.
    imports_gate = Gate(probe="built_imports", gpu=not gpu_gate.optional)
    candidates = {
        "identity": (Gate(), has_files),
        "reuse": (Gate(), any(build.reuse for build in release.builds.values())),
        "arch": (Gate(), compiled or gated),
        "symbols": (Gate(), compiled or any(gated.values())),
        "entrypoint": (Gate(), has_files or changes_startup or "PATH" in release.env),
        "capability": (gpu_gate, gpu_gates),
        "ptx": (gpu_gate, gpu_gates and (compiled or gated)),
        "built-imports": (imports_gate, has_python or compiled),
    }
    return {name: gate for name, (gate, applies) in candidates.items() if applies}


def named_packages(release: Release) -> dict[str, bool]:
    """Map each name in `python.packages` to whether it is given as a wheel's URL or path."""
    named = {}
    for text in release.python.packages if release.python else ():
        wheel = direct_wheel(text)
        named[wheel.name if wheel else canonicalize_name(Requirement(text).name)] = bool(wheel)
    return named


def is_gated(package: str) -> bool:
    """Return whether the gates `arch` and `symbols` check a package.

    They skip torch and NVIDIA's libraries, which choose among their own kernels at run time, and
    load optional plug-ins.
    """
    return package != "torch" and not package.startswith("nvidia-")
