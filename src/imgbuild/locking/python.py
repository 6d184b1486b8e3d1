"""The Python packages of a release: what it and its trees ask for, and the lock that answers."""

import json
from collections.abc import Collection, Mapping

from packaging.utils import canonicalize_name

from imgbuild import events
from imgbuild.context import Context
from imgbuild.display import plural, some
from imgbuild.engine.client import last_line
from imgbuild.errors import CheckFailed
from imgbuild.findings import Findings, Subject
from imgbuild.hashing import digest
from imgbuild.locking.projects import Buildable
from imgbuild.packages.indexes import Indexes
from imgbuild.packages.project import Requirement, parse_requirement, setup_imports
from imgbuild.packages.request import Request
from imgbuild.packages.resolution import Resolution
from imgbuild.packages.target import Target
from imgbuild.recipe.load import read
from imgbuild.recipe.lock import BasePin, FilePin, PythonPins, in_group
from imgbuild.recipe.release import Python

# uv installs the wheels inside the build, and tomli lets an older Python read pyproject.toml.
_INSTALLER, _TOML_READER = "uv>=0.7", "tomli; python_version < '3.11'"


def lock_python(
    context: Context,
    python: Python,
    built: Mapping[str, Buildable],
    base: BasePin | None,
    locked: PythonPins | None,
    update: Collection[str],
    found: Findings,
) -> PythonPins | None:
    request = _request(context, python, built)
    inputs = (
        digest(request.digest, base.key) if base and context.release.overlay else request.digest
    )
    if locked and locked.inputs == inputs and not locked.packages.keys() & set(update):
        pins = locked
    else:
        same_day = locked and locked.as_of == (str(request.as_of) if request.as_of else None)
        earlier = locked.packages if locked and same_day else {}
        kept = {name: pin for name, pin in earlier.items() if name not in update}
        if not (resolved := _resolve(context, request, base, kept, inputs, found)):
            return None
        pins = resolved

    sdists = [name for name, pin in pins.packages.items() if pin.is_sdist]
    from_source = f"; built from source: {some(sdists)}" if sdists else ""
    found.ok("python", f"{plural(len(pins.packages), 'package')}{from_source}")
    for overlap in pins.overlaps:
        paths, losers = list(overlap.paths), ", ".join(overlap.losers)
        detail = f"wins {plural(len(paths), 'path')} from {losers}: {some(paths, 2)}"
        if overlap.winner in python.prefer:
            found.ok(Subject("python", item=overlap.winner), detail)
        else:
            found.warn(
                Subject("python", item=overlap.winner),
                detail,
                "Choose the winner in 'python.prefer'.",
            )
    if not context.release.overlay:
        for name, source in built.items():
            _check_setup_imports(context, name, source, in_group(pins.packages, "build"), found)
    return pins


def fetch_python(context: Context, pins: Mapping[str, FilePin]) -> None:
    _indexes(context).fetch(pins)


def _indexes(context: Context) -> Indexes:
    python = context.release.python
    assert python
    target = Target(python.version, python.glibc, context.release.platform)
    return Indexes(python, target, context.store, offline=context.offline)


def _request(context: Context, python: Python, built: Mapping[str, Buildable]) -> Request:
    def own(key: str, lines: tuple[str, ...]) -> list[Requirement]:
        return [
            parse_requirement(line, context.recipe.where("python", key, i))
            for i, line in enumerate(lines)
        ]

    to_run = own("packages", python.packages) + [w for b in built.values() for w in b.requires]
    to_build = own("build_packages", python.build_packages)
    to_build += [wanted for source in built.values() for wanted in source.build_requires]
    return Request(
        python,
        Target(python.version, python.glibc, context.release.platform),
        context.release.as_of,
        {
            "build": [*to_build, parse_requirement(_TOML_READER, "imgbuild")],
            "installer": [parse_requirement(_INSTALLER, "imgbuild")],
            "run": to_run,
        },
        frozenset(source.pin.package.name for source in built.values() if source.pin.package),
    )


def _resolve(
    context: Context,
    request: Request,
    base: BasePin | None,
    kept: dict[str, FilePin],
    inputs: str,
    found: Findings,
) -> PythonPins | None:
    installed = (
        _installed(context, base, request.python) if base and context.release.overlay else {}
    )
    with events.step("resolve Python packages"):
        pins = Resolution(request.over(installed), _indexes(context), found).lock(kept)
    if not pins:
        return None
    replaces = installed.keys() & {*request.provided, *in_group(pins.packages, "run")}
    return pins.model_copy(update={"inputs": inputs, "replaces": tuple(sorted(replaces))})


def _installed(context: Context, base: BasePin, python: Python) -> dict[str, str]:
    script = read(context.recipe.workspace, "fetch/installed.py")
    image = context.base(base)
    result = context.engine.run(image, [context.release.interpreter, "-c", script, "list"])
    if not result.ok:
        raise CheckFailed(f"{context.recipe.where('overlay', 'python')}: {last_line(result.err)}")
    said = json.loads(result.text)
    if said["python"] != python.version:
        where = context.recipe.where("python", "version")
        raise CheckFailed(f"{where}: the base has Python {said['python']}, not {python.version}")
    return {canonicalize_name(name): version for name, version in said["projects"].items()}


def _check_setup_imports(
    context: Context, name: str, source: Buildable, toolchain: dict[str, FilePin], found: Findings
) -> None:
    """A setup.py that imports what nobody declared would fail only when its turn comes."""
    tree = source.parts.native
    local = {part.removesuffix(".py") for path in tree.entries for part in path.split("/")}
    missing = {
        module: line
        for module, line in (setup_imports(tree.read) if source.pin.package else {}).items()
        if module not in local and canonicalize_name(module) not in toolchain
    }
    wheels = {project: pin for project, pin in toolchain.items() if not pin.is_sdist}
    for module in sorted(missing.keys() - _indexes(context).modules(wheels)) if missing else ():
        line = missing[module]
        message = f"setup.py:{line} imports {module}, which no build requirement provides"
        fault = CheckFailed(message, "Add its package to 'build.requires'.")
        found.fail(Subject(name, "build requirements"), fault)
