"""Each program and library that we compiled finds all its symbols, but for the driver's and
Python's, and no other copy of a library of ours loads in its place. So do those of a wheel that the
release gives by URL or path.

Plain `ldd` accepts a library that will fail at import. `allow` names further symbols and
libraries that something else provides at run time; `*` is allowed. A source's
`build.excused.symbols` does that for its own files.
"""

import filecmp
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from gates.lib import binaries, loader, wheels
from gates.lib.cores import on_all_cores
from gates.lib.probe import Image, fail_on
from imgbuild.cuda import elf, ldd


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
    unresolved = on_all_cores(partial(_unresolved, shipped=shipped), list(ours))
    problems = [
        f"{path}: {name} is not found"
        for path, names in zip(ours, unresolved, strict=True)
        for name in names
        if not is_allowed(name, *excused.get(path, ()))
    ]
    problems += [problem for name, problem in _displaced(ours, in_sites) if not is_allowed(name)]
    fail_on(dict.fromkeys(problems))

    libraries = sum(map(_is_library, ours))
    summary = f"all symbols resolve in {libraries} librar{'y' if libraries == 1 else 'ies'}"
    programs = len(ours) - libraries
    if programs:
        summary += f" and {programs} program{'' if programs == 1 else 's'}"
    return summary


def _is_library(path: Path) -> bool:
    return ".so" in path.suffixes


def _in_a_site(path: Path) -> bool:
    return any(path.is_relative_to(site) for site in binaries.sites())


def _loadable(built: list[Path]) -> dict[Path, elf.Linkage | None]:
    """Return the libraries and the dynamically linked programs among some files.

    A program for another machine is only data, and so is debug information such as libx.so.debug.
    """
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


def _unresolved(path: Path, shipped: dict[str, Path]) -> list[str]:
    """Return the libraries and symbols that a file does not find.

    `shipped` gives the folder of each library in the Python packages, by its name.
    """
    if not (_is_library(path) or _in_a_site(path)):
        shipped = {}  # A program outside the packages starts with nothing loaded.
    folders: list[str] = []
    while True:
        missing = ldd.missing_libraries(loader.ldd(path, folders=folders))
        more = sorted({str(shipped[name]) for name in missing if name in shipped} - set(folders))
        if not more:
            break
        folders += more
    return missing + ldd.missing_symbols(loader.ldd(path, "-r", folders=folders), str(path))


def _displaced(
    ours: dict[Path, elf.Linkage | None], in_sites: list[Path]
) -> Iterator[tuple[str, str]]:
    """Yield each soname of ours that loads another file or none, with a message."""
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
        loaded_by = {str(user): loader.loaded_by(user, name) for user in users}
        if by_name and is_public:
            loaded_by["a program that asks for it by name"] = by_name
        for who, place in loaded_by.items():
            if not _is_one_of(place, paths):
                effect = f"loads {place}" if place else f"does not find {name}"
                yield name, f"we built {paths[0]}, but {who} {effect}"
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
    """Compare by content, so that a link to our file or a copy of it counts as ours."""
    return place is not None and any(filecmp.cmp(place, path, shallow=False) for path in paths)
