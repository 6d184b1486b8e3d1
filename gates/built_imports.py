"""What we built, patched or named imports, with the container's user, folder and environment.

That is each project's packages, each extension module of a build or of a wheel that is given by URL
or path, and each module that `python.patches` changes. `accept.import` names modules to leave out.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gates.lib import binaries, changes, loader, modules, wheels
from gates.lib.modules import Module
from gates.lib.probe import OPTIMIZE, Image, fail_on
from imgbuild.core.doubts import Doubt
from imgbuild.cuda import ldd

_IMPORTER = Path(__file__).with_name("lib") / "importer.py"
# From the loader, the CUDA runtime, torch, pynvml and Triton.
_WANTS_A_GPU = re.compile(
    r"\b(libcuda|libnvidia-[\w-]+)\.so[.\d]*: cannot open shared object file"
    r"|CUDA driver version is insufficient|no CUDA-capable device is detected"
    r"|Found no NVIDIA driver|No CUDA GPUs are available"
    r"|NVML Shared Library Not Found|\b0 active drivers"
)


def check(image: Image) -> str:
    imported: list[str] = []
    need_a_gpu = []
    problems = []
    for module, outcome in _outcomes(image, _wanted(image)):
        if "errors" not in outcome:
            imported.append(module.name)
        elif problem := _problem(image, module, outcome):
            problems.append(f"{module.name}: {problem}\n-> {Doubt('import', module.name).advice}")
        else:
            need_a_gpu.append(module.name)
    fail_on(problems)
    print("imported:", *imported)
    summary = f"{len(imported)} module{'' if len(imported) == 1 else 's'} imported"
    if need_a_gpu:
        summary += f"; stopped for want of a GPU: {', '.join(need_a_gpu)}"
    return summary


def _wanted(image: Image) -> list[Module]:
    wanted = []
    for build, files in wheels.made_by(image).items():
        project = wheels.project_of(image, build) or build
        wanted += modules.top_level(files, project, own_name_first=False)
        wanted += modules.extensions(files, image.workdir)
    patched = changes.patched_wheels(image)
    for name in {*image.named_wheels, *patched}:
        wheel = wheels.wheel(image, name)
        wanted += modules.top_level(wheel.files, name, own_name_first=wheel.is_published)
        if name in image.gated_wheels and not wheel.is_published:
            wanted += modules.extensions(wheel.files, image.workdir)
    for pin in patched.values():
        wanted += modules.in_python(Path(changes.SITE, path) for path in pin.get("changed", ()))
    for name, pin in image.lock.get("overlay", {}).items():
        if Path(pin["folder"], "__init__.py").exists() and name.isidentifier():
            wanted.append(Module(name, Path(pin["folder"])))
    accepted = tuple(f"{name}." for name in image.accepted.get("import", ()))
    return sorted({one for one in wanted if not f"{one.name}.".startswith(accepted)})


def _outcomes(image: Image, wanted: list[Module]) -> Iterator[tuple[Module, dict[str, Any]]]:
    """Import each module, and yield it with the report of gates/lib/importer.py.

    A large package takes seconds to import, so that is done once for all of its modules.
    """
    inside: dict[Module, list[Module]] = defaultdict(list)
    for module in wanted:
        package = next((one for one in inside if module.name.startswith(f"{one.name}.")), None)
        inside[package or module] += [module] if package else []
    for first, further in inside.items():
        outcome = _import(image, first, further)
        yield first, outcome
        for module in further if "working" in outcome else ():
            yield module, {} if module.name in outcome["working"] else _import(image, module, [])


def _import(image: Image, module: Module, further: list[Module]) -> dict[str, Any]:
    order = {
        "before": ["torch"] if _extends_torch(module) else [],
        "name": module.name,
        "path": module.path,
        "further": further,
    }
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report")
        arguments = [_IMPORTER.read_text(), str(report), json.dumps(order, default=str)]
        env = {**os.environ, "PYTHONOPTIMIZE": os.environ[OPTIMIZE], "PWD": image.workdir}
        command = [sys.executable, "-u", "-c", *arguments]
        status = subprocess.run(command, cwd=image.workdir, env=env, check=False).returncode
        if report.exists():
            return dict(json.loads(report.read_text()))
    end = signal.strsignal(-status) if status < 0 else f"status {status}"
    return {"errors": [f"Python ended with {end}"]}


def _extends_torch(module: Module) -> bool:
    """Return whether an extension links to torch, which must then be imported first."""
    linkage = binaries.linkage(module.path) if module.path.suffix == ".so" else None
    return bool(linkage and any(n.startswith(("libtorch", "libc10")) for n in linkage.needed))


def _problem(image: Image, module: Module, outcome: dict[str, Any]) -> str | None:
    """Return why an import failed, or None if it only stopped because there is no GPU."""
    error = str(outcome["errors"][0])
    if image.has_gpu or "libraries" not in outcome:
        return error
    # The loader names only the first library that an extension lacks, and a package may catch that.
    extensions = {*map(Path, outcome["libraries"]), module.path}
    missing = {
        name: path
        for path in sorted(path for path in extensions if path.suffix == ".so")
        for name in ldd.missing_libraries(loader.ldd(path))
    }
    if not (any(map(ldd.is_provided, missing)) or any(map(_WANTS_A_GPU.search, outcome["errors"]))):
        return error
    for name, path in missing.items():
        if not ldd.is_provided(name) and f"/{name}" not in outcome["mapped"]:
            return f"{path}: {name} is not found"
    return None
