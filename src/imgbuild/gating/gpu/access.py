"""Whether containers on an engine can have a GPU, and how they ask for it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from imgbuild.core import events, process
from imgbuild.core.warning_kinds import Warn
from imgbuild.cuda.arch import Arch
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.transport import last_line
from imgbuild.gating.container import ISOLATED
from imgbuild.gating.gpu.host import cuda_version_in
from imgbuild.gating.gpu.refusal import Refusal, cause_in, explain, refused
from imgbuild.image.receipt import Gpu
from imgbuild.recipe.load import Recipe, read
from imgbuild.recipe.workspace import Workspace

# Hosts offer one way or both: NVIDIA's container toolkit, or a CDI file.
_WAYS = ("--gpus=all", "--device=nvidia.com/gpu=all")
_NO_PROGRAM = "/imgbuild-no-program"


@dataclass(frozen=True)
class Access:
    """A GPU and the option of `docker run` that gives it, or else why there is none."""

    gpu: Gpu | None = None
    option: str = ""
    why_not: str = ""


@dataclass(frozen=True)
class BaseAccess:
    """What a container of the base image sees. Either value may be unknown."""

    cuda: str
    capability: Arch | None
    report: str = ""
    """All that build/lib/host/driver.sh printed, for the check of the machine."""


@dataclass(frozen=True)
class _Granted:
    option: str
    output: str


def find_gpu(recipe: Recipe, image: Image, engine: Engine) -> Access:
    """Return the GPU that a container of the image gets, as the driver describes it there."""
    attempt = _run(engine, image.id, _driver_script(recipe))
    if isinstance(attempt, Refusal):
        return Access(why_not=attempt.cause)
    return Access(Gpu.model_validate_json(last_line(attempt.output)), attempt.option)


def use_gpu(recipe: Recipe, image: Image, engine: Engine, option: str) -> str:
    """Allocate GPU memory in the image, and return the report on free memory, or the error."""
    command = [*_driver_script(recipe), "--use"]
    result = engine.run(image.id, command, ["--network=none", option])
    return result.text if result.ok else cause_in(_error_of(result))


def try_base(
    workspace: Workspace, engine: Engine, base: str, env: Mapping[str, str]
) -> BaseAccess | Refusal:
    """Return what a container of a base sees of the GPU. The base need not have Python."""
    options = [f"--env={name}={value}" for name, value in env.items()]
    attempt = _run(
        engine, base, ["bash", "-c", read(workspace, "build/lib/host/driver.sh")], options
    )
    if isinstance(attempt, Refusal):
        return attempt
    capability = re.search(r"^Capability: (\d+)\.(\d+)$", attempt.output, re.MULTILINE)
    arch = Arch(int(capability[1]), int(capability[2])) if capability else None
    return BaseAccess(cuda_version_in(attempt.output), arch, attempt.output)


def try_empty_image(engine: Engine) -> Refusal | None:
    """Return why containers cannot get the GPU, or None if they can.

    This needs no image and no network. Docker adds the GPU before it looks for the program, so if
    only the program is missing, the GPU was added.
    """
    with engine.temporary_tag() as tag:
        imported = engine.attempt("import", "-", tag, feed=bytes(1024))
        if not imported.ok:
            raise engine.failed("import", imported.err)
        attempt = _run(engine, tag, [_NO_PROGRAM], worked=lambda result: _NO_PROGRAM in result.err)
    return attempt if isinstance(attempt, Refusal) else None


def is_emulated(engine: Engine, platform: str) -> bool:
    """Return whether an image is of another platform, and so cannot load the engine's driver."""
    return engine.platform != platform


def _driver_script(recipe: Recipe) -> list[str]:
    script = read(recipe.workspace, "gates/lib/driver.py")
    return [recipe.release.interpreter, *ISOLATED, "-c", script]


def _error_of(result: process.Result) -> str:
    return result.err or f"exit status {result.code}"


def _run(
    engine: Engine,
    image: str,
    command: Sequence[str],
    options: Sequence[str] = (),
    worked: Callable[[process.Result], bool] = lambda result: result.ok,
) -> _Granted | Refusal:
    """Run a command with each way to ask for the GPU, until one works."""
    errors: dict[str, str] = {}
    for way in _WAYS:
        result = engine.run(image, command, ["--network=none", *options, way])
        if worked(result):
            for cause in refused(errors):  # The user's own `docker run` may well ask that way.
                events.warn(Warn.MACHINE, f"the GPU works with {way}, but not {cause}")
            return _Granted(way, result.text)
        errors[way] = _error_of(result)
    return explain(engine, errors)
