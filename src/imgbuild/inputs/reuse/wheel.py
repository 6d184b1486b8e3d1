"""Pins the published wheel of a source, and the programs that assemble its PTX."""

from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from imgbuild.core import events
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.inputs.files.direct import DirectFiles
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.inputs.python.solving.uv import Unsolvable
from imgbuild.inputs.python.wheels import pin_wheel
from imgbuild.recipe.lock import FilePin
from imgbuild.recipe.reuse import Reuse
from imgbuild.recipe.wheel import direct_wheel

FIRST_PTX = 9 << 16
"""Version 9.0, of CUDA 13.0. Earlier toolkits have no wheel of fatbinary."""

_ONLY_FOR_COMPILING = ("nvidia-nvvm", "nvidia-cuda-runtime", "nvidia-cuda-crt")


def pin_published(
    reuse: Reuse,
    package: str,
    built_from: str,
    locked: FilePin | None,
    direct: DirectFiles,
    indexes: Indexes,
    where: str,
) -> FilePin:
    """Put the wheel into the store, and return its pin."""
    wheel = direct_wheel(reuse.wheel or "")
    requirement = Requirement(wheel.requirement if wheel else reuse.wheel or package)
    if canonicalize_name(requirement.name) != package:
        raise BadInput(f"{where}: the wheel is of {requirement.name}, and the source of {package}")
    if wheel:
        return pin_wheel(direct, wheel, indexes.target, locked, where)
    version = next((one.version for one in requirement.specifier), None)
    if not (version := version or version_of_tag(built_from)):
        raise BadInput(
            f"{where}: '{built_from}' names no version, so the wheel to reuse is not known",
            "Name the release that this tree is based on, as in 'reuse: {built_from: v1.2.3}', "
            "or give 'reuse.wheel'.",
        )
    is_kept = locked and not locked.origin and Version(locked.version) == Version(version)
    if not (locked and is_kept and indexes.target.rank(locked.file) is not None):
        return _from_index(package, version, indexes, where)
    if not indexes.store.has(locked.sha256):
        indexes.fetch({package: locked})
    return locked


def pin_assembler(
    ptx_version: int, locked: dict[str, FilePin], indexes: Indexes, direct: DirectFiles, where: str
) -> dict[str, FilePin]:
    """Return the wheels of the oldest ptxas that reads a version of PTX, and of cuobjdump.

    PTX 9.N came with CUDA 13.N.
    """
    cuda = f"{(ptx_version >> 16) + 4}.{ptx_version & 0xFFFF}"
    wanted = [
        Requirement(f"nvidia-cuda-nvcc=={cuda}.*"),
        Requirement(f"nvidia-cuda-cuobjdump>={cuda}"),
    ]
    fitting = {n: pin for n, pin in locked.items() if indexes.target.rank(pin.file) is not None}
    if all(one.name in fitting and fitting[one.name].version in one.specifier for one in wanted):
        return locked
    as_of = direct.recipe.release.as_of
    resolver = replace(indexes.resolver, as_of=as_of, excluded=_ONLY_FOR_COMPILING)
    try:
        versions = resolver.versions(map(str, wanted), {})
    except Unsolvable as error:
        message = f"{where}: the wheel's PTX needs the ptxas of CUDA {cuda}: {error.message}"
        raise CheckFailed(message, "Move 'as_of' on, or turn off 'toolchain.retarget'.") from None
    return {one.name: _from_index(one.name, versions[one.name], indexes, where) for one in wanted}


def version_of_tag(tag: str) -> str | None:
    try:
        return str(Version(tag.removeprefix("refs/tags/")))
    except InvalidVersion:
        return None


def _from_index(name: str, version: str, indexes: Indexes, where: str) -> FilePin:
    """Download the wheel of a version that fits the image best."""
    target = indexes.target
    try:
        files = indexes.resolver.index_files({name: version})[name]
    except Unsolvable:
        files = []
    ranked = [(rank, one.file, one) for one in files if (rank := target.rank(one.file)) is not None]
    if not ranked:
        raise CheckFailed(
            f"{where}: the index has no wheel of {name} {version} for {target.machine}, "
            f"Python {target.python} and glibc {target.glibc}",
            "Give another in 'reuse.wheel', or remove 'build.reuse' to compile it all.",
        )
    chosen = min(ranked, key=lambda row: row[:2])[2]
    with events.step(f"download {chosen.file}"):
        sha256 = indexes.downloader.fetch(chosen)
    size = indexes.store.path(sha256).stat().st_size
    return FilePin(version=version, file=chosen.file, sha256=sha256, size=size, groups=())
