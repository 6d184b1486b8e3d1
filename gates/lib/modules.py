"""The Python modules among some installed files."""

import mmap
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

FOR_DEVELOPERS = re.compile(r"tests?|docs?|examples?|benchmarks?|conftest|test_.*|.*_test")
"""The names of folders and modules that no image needs."""


class Module(NamedTuple):
    name: str
    path: Path
    """Its file, or a package's folder."""


def extensions(files: Iterable[Path], workdir: str) -> list[Module]:
    """Return the extension modules. A library without a PyInit function is not one."""
    libraries = (path for path in files if path.name.endswith(tuple(EXTENSION_SUFFIXES)))
    more = [] if workdir == "/" else [workdir]
    return sorted({m.name: m for m in _named(filter(_has_init, libraries), more)}.values())


def in_python(files: Iterable[Path]) -> list[Module]:
    """Return the modules of .py files, except programs and what only developers need."""
    modules = _named(path for path in files if path.suffix == ".py" and path.stem != "__main__")
    return sorted(m for m in modules if not any(map(FOR_DEVELOPERS.fullmatch, m.name.split("."))))


def top_level(files: list[Path], project: str, *, own_name_first: bool) -> list[Module]:
    """Return the packages and modules that a project's users import.

    Many wheels also hold a stray module, such as their build backend, which is left out. With
    `own_name_first`, so is any other package, if one has the project's name.
    """
    starts = {path.parent for path in files if path.name == "__init__.py"}
    outermost = [folder / "__init__.py" for folder in starts if starts.isdisjoint(folder.parents)]
    packages = in_python(outermost)
    lone = in_python(path for path in files if path.parent.name.endswith("-packages"))
    own = [m for m in (*packages, *lone) if _plain(project).startswith(_plain(m.name))]
    chosen = own if own and own_name_first else {*own, *packages} or lone
    hidden = sys.stdlib_module_names
    return sorted(m for m in chosen if not m.name.startswith("_") and m.name not in hidden)


def _plain(name: str) -> str:
    return re.sub(r"[-_.]", "", name).lower()


def _named(files: Iterable[Path], more: Iterable[str] = ()) -> Iterator[Module]:
    roots = [f"{folder.rstrip('/')}/" for folder in (*sys.path, *more) if folder]
    for path in files:
        if root := max(filter(str(path).startswith, roots), key=len, default=None):
            parts = [*path.relative_to(root).parent.parts, path.name.partition(".")[0]]
            is_package = parts[-1] == "__init__"
            parts = parts[:-1] if is_package else parts
            if parts and all(map(str.isidentifier, parts)):
                yield Module(".".join(parts), path.parent if is_package else path)


def _has_init(path: Path) -> bool:
    function = f"PyInit_{path.name.partition('.')[0]}\0".encode()
    with (
        suppress(ValueError),  # An empty file cannot be mapped.
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
    ):
        return content.find(function) >= 0
    return False
