"""How much of a builder's disk a build takes at its peak. See docs/guides/spark.md."""

import zipfile
from collections.abc import Collection, Iterable, Mapping
from functools import partial

from imgbuild.core import events, process
from imgbuild.core.display import size
from imgbuild.core.errors import Damaged, MissingResource
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.wheel_layers import shared_wheels
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import archive
from imgbuild.recipe.lock import FilePin, Lock, in_group
from imgbuild.store.store import Store

_BLOCK = 4096
_FOR_ANY_BUILD = 1 << 30
_MARGIN = 1.1
# A package that is no wheel does not list its files, so its size is multiplied by this.
_UNPACKING = 5
# Each is kept in the build folder, in the compiler cache, and in every copy of its library.
_PER_CUDA_FILE = 16 << 20
# A tree with more is a collection of kernels for many GPUs, and a build compiles only some.
_MOST_CUDA_FILES = 512


def copies_of_image(*, is_containerd: bool) -> int:
    """Return how many times a file of the image is on the builder's disk.

    It is in its stage, and in the copy that becomes its layer. The containerd store then keeps that
    layer as an archive, and unpacks it once more.
    """
    return 4 if is_containerd else 2


def estimate(
    plan: Plan, store: Store, earlier: list[Lock], compiles: Collection[str], copies: int
) -> int:
    """Return the bytes that a build needs. Packages are free if an `earlier` had the same ones."""
    cached = [pins for lock in earlier for pins in _stages(lock).values()]
    # A worker makes no image, but its toolchain stands on the image's apt packages.
    in_image = {"debs": max(copies, 1), "wheels": copies}
    total = sum(
        _cost(pins.values(), store, in_image[name] if is_in_image else 1)
        for (name, is_in_image), pins in _stages(plan.lock).items()
        if pins not in cached
    )
    own_files = plan.lock.files if all(o.files != plan.lock.files for o in earlier) else {}
    total += (1 + copies) * sum(pin.size for pin in own_files.values())
    sources = [name for name in compiles if name in plan.layouts]
    total += sum(_source_cost(plan, name, store, copies) for name in sources)
    cuda_files = sum(
        plan.layouts[name].cuda_files for name in sources if _may_compile(plan.lock, name)
    )
    total += _PER_CUDA_FILE * min(cuda_files, _MOST_CUDA_FILES)
    return int(total * _MARGIN) + _FOR_ANY_BUILD


def check_disk(needed: int, free: int) -> None:
    if free < needed:
        raise MissingResource(
            f"the builder has {size(free)} of disk free, and may need {size(needed)}",
            "On the builder's machine, free the build cache with 'docker builder prune --all', "
            "and old images with 'imgbuild gc'. Or go ahead with --ignore-resources.",
        )
    if needed > 2 * _FOR_ANY_BUILD:
        events.note(f"disk: up to {size(needed)} needed, {size(free)} free")


def _may_compile(lock: Lock, source: str) -> bool:
    return source not in lock.reuses or "wheel" not in lock.reuses[source].libraries.values()


def _stages(lock: Lock) -> dict[tuple[str, bool], Mapping[str, FilePin]]:
    """Return the packages of each stage, by a name and by whether they enter the image."""
    shared = shared_wheels(lock)
    return {
        ("debs", True): in_group(lock.debs, "run"),
        ("debs", False): in_group(lock.debs, "build"),
        ("wheels", True): in_group(lock.wheels, "run"),
        ("wheels", False): {
            n: p for n, p in in_group(lock.wheels, "build").items() if n not in shared
        },
        **{(f"wheel of {name}", False): {name: one.wheel} for name, one in lock.reuses.items()},
        **{(f"wheels of {build}", False): pins for build, pins in lock.build_wheels.items()},
    }


def _cost(pins: Iterable[FilePin], store: Store, copies: int) -> int:
    """Return the bytes that some packages take, both as files and installed."""

    def one(pin: FilePin) -> int:
        is_wheel = pin.file.endswith(".whl")
        unpacked = _installed_size(pin, store) if is_wheel else _UNPACKING * pin.size
        return pin.size + copies * unpacked

    return sum(map(one, pins))


def _installed_size(wheel: FilePin, store: Store) -> int:
    """Return a wheel's size in whole blocks. Each Python file counts twice, for its bytecode."""
    try:
        with zipfile.ZipFile(store.path(wheel.sha256)) as zipped:
            members = zipped.infolist()
    except zipfile.BadZipFile:
        repair = partial(store.has, wheel.sha256, rehash=True)
        raise Damaged(f"the store's {wheel.file} is damaged", repair=repair) from None
    return sum(
        -(-member.file_size // _BLOCK) * _BLOCK * (2 if member.filename.endswith(".py") else 1)
        for member in members
    )


def _source_cost(plan: Plan, name: str, store: Store, copies: int) -> int:
    """Return the bytes of a source's trees, packed and unpacked. Its own may be installed too."""
    pin = plan.lock.sources[name]
    layout = plan.layouts[name]
    own = [layout.native, *layout.parts.values()]
    trees = [*own, *(dep.result for dep in pin.deps.values())]
    folders = process.parallel(lambda tree: archive(Objects(store), tree), trees)
    sizes = [sum(file.stat().st_size for file in folder.glob("*.tar")) for folder in folders]
    downloads = _UNPACKING * sum(file.size for file in pin.placed.values())
    return 3 * sum(sizes) + copies * sum(sizes[: len(own)]) + downloads
