"""Each program and library that we compiled finds all its symbols, but for the driver's and
Python's, and no other copy of a library of ours loads in its place. So do those of a wheel that the
release gives by URL or path.

`ldd` alone is content with a library that will fail at import. `allow` names further symbols and
libraries that something else provides at run time; `*` is allowed. A source's
`build.excused.symbols` does that for its own files.
"""

import filecmp
import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gates.lib import binaries, loader, wheels
from gates.lib.probe import SECRETS, Image, fail_on
from gates.lib.reuse import checks
from imgbuild.cuda import elf, ldd

_PER_CONTAINER = ("HOSTNAME", SECRETS)


def check(image: Image, allow: list[str] = []) -> str:
    def is_allowed(name: str, *more: str) -> bool:
        return ldd.is_provided(name, (*allow, *more))

    excused = image.excused_in_files("symbols")
    given = (path for one in wheels.gated(image) if not one.is_published for path in one.files)
    ours = _loadable([*image.built(), *given])
    in_sites = [path for site in binaries.sites() for path in binaries.libraries_in(site)]
    # A library may count on others that its package loads first, as those of torch do. The
    # `built-imports` gate shows whether it does.
    shipped = {path.name: path.parent for path in in_sites if path.name.startswith("lib")}
    problems = [
        f"{path}: {name} is not found"
        for path in ours
        for name in _unresolved(path, shipped if _is_library(path) or _in_a_site(path) else {})
        if not is_allowed(name, *excused.get(path, ()))
    ]
    problems += [problem for name, problem in _displaced(ours, in_sites) if not is_allowed(name)]
    fail_on(dict.fromkeys(problems))

    libraries = sum(map(_is_library, ours))
    said = f"all symbols resolve in {libraries} librar{'y' if libraries == 1 else 'ies'}"
    programs = len(ours) - libraries
    return f"{said} and {programs} program{'' if programs == 1 else 's'}" if programs else said


def _is_library(path: Path) -> bool:
    return ".so" in path.suffixes


def _in_a_site(path: Path) -> bool:
    return any(path.is_relative_to(site) for site in binaries.sites())


def _loadable(built: list[Path]) -> dict[Path, elf.Linkage | None]:
    """Libraries and dynamically linked programs. A program for another machine is only data, and
    so is a file of debug information, such as libx.so.debug."""
    python = binaries.linkage(Path(sys.executable))
    loadable = {}
    for path in filter(binaries.is_elf, built):
        try:
            linkage = binaries.linkage(path)
        except elf.Damaged as error:
            raise RuntimeError(f"{path} cannot be read: {error}") from None
        is_for_us = linkage and (not python or linkage.machine == python.machine)
        if is_for_us or re.search(r"\.so[.\d]*$", path.name):
            loadable[path] = linkage
    return loadable


def _unresolved(path: Path, shipped: dict[str, Path]) -> Iterator[str]:
    folders: list[str] = []
    while True:
        said = loader.ldd(path, folders=folders)
        missing = ldd.missing_libraries(said)
        more = sorted({str(shipped[name]) for name in missing if name in shipped} - set(folders))
        if not more:
            break
        folders += more
    yield from missing
    if _has_resolved(path, said):
        return
    yield from ldd.missing_symbols(loader.ldd(path, "-r", folders=folders), str(path))


def _has_resolved(path: Path, listed: str) -> bool:
    """Asking the loader which files it takes is quick. Binding their symbols is the slow part."""
    files = [str(path), shutil.which("ldd") or "", *loader.files_in(listed)]
    origins = list(map(checks.origin, files))
    env = sorted(item for item in os.environ.items() if item[0] not in _PER_CONTAINER)
    return all(origins) and checks.has_passed([files, origins, env])


def _displaced(
    ours: dict[Path, elf.Linkage | None], in_sites: list[Path]
) -> Iterator[tuple[str, str]]:
    """Each soname of ours for which something would get another file or none, with the problem."""
    copies = defaultdict(list)
    for path, linkage in ours.items():
        if path.name.startswith("lib") and _is_library(path) and not _in_a_site(path):
            copies[(linkage and linkage.soname) or path.name].append(path)
    needed_by_us = {name for linkage in ours.values() if linkage for name in linkage.needed}
    needs = {path: _needed(path) for path in in_sites} if copies else {}
    for name, paths in copies.items():
        if loader.preloaded() & {path.resolve() for path in paths}:
            continue
        by_name = loader.found_by_name(name)
        is_public = _is_one_of(by_name, paths) or any(
            ldd.is_in_a_system_folder(str(p)) for p in paths
        )
        if name in needed_by_us and not is_public:
            continue  # It serves our own programs, which are seen to find what they need.
        users = [path for path, names in needs.items() if name in names]
        gets = {str(user): loader.loaded_by(user, name) for user in users}
        if by_name and is_public:
            gets["a program that asks for it by name"] = by_name
        for who, place in gets.items():
            if not _is_one_of(place, paths):
                got = f"loads {place}" if place else f"does not find {name}"
                yield name, f"we built {paths[0]}, but {who} {got}"
        # A copy that nothing links to is there to be loaded by its path.
        for path in () if users else in_sites:
            if path.name == name and path.exists() and not _is_one_of(path, paths):
                yield name, f"we built {paths[0]}, but a wheel has its own: {path}"


def _needed(path: Path) -> list[str]:
    # A file that cannot be read cannot load our library either.
    with suppress(OSError, elf.Damaged):
        if linkage := binaries.linkage(path):
            return linkage.needed
    return []


def _is_one_of(place: Path | None, paths: list[Path]) -> bool:
    """By content, so that a link to ours or a copy of it counts."""
    return place is not None and any(filecmp.cmp(place, path, shallow=False) for path in paths)
