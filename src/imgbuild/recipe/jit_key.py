"""The key under which images share JIT caches.

A JIT compiler may judge its cache by file times, which in our images say nothing of the content. So
the key covers every input that a kernel could be compiled from, except those in `jit.ignore`.
"""

import json
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from imgbuild.core.display import redact
from imgbuild.core.hashing import digest
from imgbuild.recipe.lock import Lock, SourcePin
from imgbuild.recipe.release import Release

LENGTH = 16

_NEVER_IGNORED = ("torch", "nvidia-cuda-*")
# Compilers read these variables directly, so a JIT cache does not notice when they change. A cache
# must handle any other variable itself, since a launcher can set that too.
_READ_BY_COMPILERS = re.compile(r"(NVCC|CUDA|GCC|PTXAS)_.*|.*(FLAGS|PATH|ARCH_LIST)|CC|CXX")


class Part(NamedTuple):
    """A package, source or dependency that may count towards the key."""

    names: tuple[str, ...]
    """The names by which `jit.inputs` and `jit.ignore` can match it."""
    content: object


def jit_key(release: Release, lock: Lock, own_files: Mapping[str, str]) -> str:
    """Return the JIT key of an image.

    `own_files` has the hash of each template and script of the workspace that the build uses.
    """
    jit = release.jit

    def is_included(part: Part) -> bool:
        def matches(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(name, pattern) for name in part.names for pattern in patterns)

        return matches((*_NEVER_IGNORED, *jit.inputs)) or not matches(jit.ignore)

    python = lock.python
    return digest(
        [lock.base.key, lock.platform, lock.cuda_arch, release.toolchain.plain()],
        sorted(digest(part) for part in parts(release, lock) if is_included(part)),
        [[overlap.plain() for overlap in python.overlaps], python.replaces] if python else None,
        {name: pin.sha256 for name, pin in lock.debs.items()},
        {path: pin.sha256 for path, pin in lock.files.items()},
        {name: value for name, value in release.env.items() if _READ_BY_COMPILERS.fullmatch(name)},
        own_files,
    )[:LENGTH]


def parts(release: Release, lock: Lock) -> Iterator[Part]:
    """Yield a part for each Python package, source, dependency and patched package."""
    for wheels in (lock.wheels, *lock.build_wheels.values()):
        yield from (Part((name,), pin.sha256) for name, pin in wheels.items())
    for name, pin in lock.patched().items():
        if isinstance(pin, SourcePin):
            build = release.builds.get(name)
            downloads = {path: file.sha256 for path, file in pin.placed.items()}
            names = (name, pin.package.name) if pin.package else (name,)
            # A URL's token may be replaced, and a bundle leaves it out.
            settings = redact(json.dumps(build.plain(), sort_keys=True)) if build else None
            yield Part(names, [pin.result, downloads, settings])
        else:
            yield Part((name, name.removeprefix("python/")), pin.result)
