"""The user's folder, whose files override those of the built-in library, except its scripts."""

import functools
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import imgbuild
from imgbuild.core.errors import BadInput, did_you_mean

_PACKAGE = Path(imgbuild.__file__).parent
# The wheel carries the five folders inside the package, and a checkout has them at its top.
LIBRARY = _PACKAGE / "library" if (_PACKAGE / "library").is_dir() else _PACKAGE.parents[1]
FOLDERS = ("versions", "images", "fetch", "build", "gates")
REVISIONS = LIBRARY / "revisions"
LATEST_REVISION = max(int(path.stem) for path in REVISIONS.glob("*.yaml"))
_PRIVATE = ("build/lib/", "fetch/lib/", "gates/lib/", "images/lib/")
_NOT_CONTENT = re.compile(r"/(\.git|__pycache__)/")
_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Workspace:
    """Finds files by name, in the user's folder and then in the built-in library.

    A file's *name* is its path from the workspace, or from the top of the library.
    """

    root: Path
    revision: int = LATEST_REVISION
    """The revision of the built-in files."""

    def find(self, name: str) -> Path | None:
        """Return the path of the file that a name stands for, or None if there is none."""
        places = [self.root]
        if name.partition("/")[0] in FOLDERS:
            is_library_only = self.root == LIBRARY or is_private(name)
            places = self._library if is_library_only else [self.root, *self._library]
        return next((place / name for place in places if (place / name).is_file()), None)

    def is_built_in(self, name: str) -> bool:
        """Return whether a name stands for a file of the library, and not of the workspace."""
        return self.find(name) in [place / name for place in self._library]

    def is_as_shipped(self, name: str) -> bool:
        """Return whether a file is built in, or is an exact copy, such as a bundle leaves."""
        shipped = next((place / name for place in self._library if (place / name).is_file()), None)
        return shipped is not None and shipped.read_bytes() == self.path(name).read_bytes()

    @property
    def _library(self) -> list[Path]:
        """The folders of built-in files, in search order: the revisions' first, then the latest."""
        earlier = (REVISIONS / str(number) for number in range(self.revision, LATEST_REVISION))
        return [*earlier, LIBRARY]

    def path(self, name: str) -> Path:
        """Return the path of the file that a name stands for, or raise if there is none."""
        if path := self.find(name):
            return path
        folder, _, leaf = name.rpartition("/")
        advice = did_you_mean(leaf, (Path(other).name for other in self.files(folder)))
        raise BadInput(f"there is no file {name}", advice)

    def files(self, folder: str) -> list[str]:
        """Return the names of the files in a folder, without the hidden ones."""
        names = (
            os.path.normpath(f"{folder or '.'}/{path.name}")
            for place in (self.root, LIBRARY)
            for path in (place / folder).glob("[!.]*")
        )
        return sorted({name for name in names if self.find(name)})

    def files_below(self, folder: str) -> list[str]:
        """Return the names of the files in a folder and in its subfolders."""
        places = (self.root, LIBRARY)
        names = {str(p.relative_to(top)) for top in places for p in (top / folder).rglob("*")}
        return sorted(name for name in names if self.find(name) and not _NOT_CONTENT.search(name))

    def contents(
        self, name: str, where: str, leaves_out: Callable[[str], bool] = lambda _: False
    ) -> dict[str, str]:
        """Map each path inside a folder to its file's name. A single file has the path "".

        Links are followed, and must not leave the workspace. `where` starts each error message.
        A file or folder whose name `leaves_out` accepts is not looked at.
        """
        if os.path.isabs(name) or name.partition("/")[0] == "..":  # noqa: PTH117
            raise BadInput(f"{where}: {name} is outside the workspace", "Move it inside.")
        places = [self.root, *self._library] if name.partition("/")[0] in FOLDERS else [self.root]
        top = next((place for place in places if os.path.lexists(place / name)), None)
        if not top:
            advice = f"The path starts at the folder of {where.rpartition(':')[0]}."
            raise BadInput(f"{where}: there is no file or folder {name}", advice)
        if not (names := list(_walk(top, name, (), where, leaves_out))):
            raise BadInput(f"{where}: the folder {name} has no files")
        return {"" if file == name else os.path.relpath(file, name): file for file in names}

    def stems(self, folder: str, suffixes: tuple[str, ...] = _SUFFIXES) -> list[str]:
        """Return the names of a folder's files of one kind, without folder and extension."""
        return [Path(name).stem for name in self.files(folder) if name.endswith(suffixes)]

    def find_yaml(self, stem: str) -> str | None:
        """Return the name of STEM.yaml, STEM.yml or STEM/image.yaml. The workspace's file wins."""
        names = [stem] if stem.endswith(_SUFFIXES) else []
        names += [stem + tail + suffix for tail in ("", "/image") for suffix in _SUFFIXES]
        existing = [name for name in names if self.find(name)]
        own = [name for name in existing if (self.root / name).is_file()]
        if len(own) > 1:
            raise BadInput(f"both {own[0]} and {own[1]} exist", "Remove one of them.")
        return next(iter(own or existing), None)

    def release_file(self, release: str) -> str:
        """Return the name of a release's file, given as `r27` or `versions/r27.yaml`."""
        stem = release if "/" in release else f"versions/{release}"
        if name := self.find_yaml(os.path.relpath(self.root / stem, self.root)):
            return name
        advice = did_you_mean(Path(release).stem, self.releases(built_in=True))
        raise BadInput(f"there is no release '{release}' in {self.root / 'versions'}", advice)

    def releases(self, *, built_in: bool = False) -> list[str]:
        """Return the releases with a file or a lock here, and with `built_in` the library's too."""
        return [
            Path(name).stem
            for name in self.files("versions")
            if name.endswith(_SUFFIXES)
            and (built_in or (self.root / name).exists() or self.lock(Path(name).stem).exists())
        ]

    def extendable(self) -> list[str]:
        """Return every image and release that `extends` can name."""
        tops = (self.root, LIBRARY)
        images = {f"images/{p.parent.name}" for top in tops for p in top.glob("images/*/image.*")}
        return [*images, *(f"versions/{release}" for release in self.releases(built_in=True))]

    def lock(self, release: str) -> Path:
        return self.root / "versions" / f"{release}.lock.json"

    def reports(self, release: str) -> Path:
        """Create and return the folder for a release's logs, receipt and SBOM."""
        folder = self.root / ".imgbuild" / release
        folder.mkdir(parents=True, exist_ok=True)
        (folder.parent / ".gitignore").write_text("*\n")
        return folder

    def log(self, release: str, what: str) -> Path:
        """Return the path for a new log. Earlier logs stay."""
        folder = self.reports(release) / "logs"
        folder.mkdir(exist_ok=True)
        return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{what}.log"


def is_private(name: str) -> bool:
    """Return whether a file is a script of the library's `lib/`, which no workspace overrides."""
    return name.startswith(_PRIVATE) and (LIBRARY / name).is_file()


@functools.cache
def private_scripts() -> dict[str, str]:
    """Map the short name of each stage script, such as `build/seal.sh`, to its full name.

    A Python package is mounted as one folder, so the names of its files are not reserved.
    """
    return {
        f"{top}/{path.name}": path.relative_to(LIBRARY).as_posix()
        for top in ("build", "fetch")
        for path in (LIBRARY / top / "lib").rglob("*.*")
        if not (_NOT_CONTENT.search(path.as_posix()) or path.with_name("__init__.py").exists())
    }


def _walk(
    top: Path, name: str, parents: tuple[Path, ...], where: str, leaves_out: Callable[[str], bool]
) -> Iterator[str]:
    """Yield the names of the files at or below a name. `parents` are the real folders above it."""
    if leaves_out(name):
        return
    real = Path(os.path.realpath(top / name))
    if not real.is_relative_to(top.resolve()):
        message = f"{where}: {name} leaves the workspace by a link, to {real}"
        raise BadInput(message, "Put the file itself there.")
    if not name.isprintable():
        raise BadInput(f"{where}: {name!r} is not a printable name", "Rename it.")
    if real.is_file():
        yield name
    elif real.is_dir() and real not in parents:
        for child in sorted({path.name for path in real.iterdir()} - {".git", "__pycache__"}):
            inner = os.path.normpath(f"{name}/{child}")
            yield from _walk(top, inner, (*parents, real), where, leaves_out)
    else:
        raise BadInput(f"{where}: {name} is a broken or circular link, or a special file")


def beside(name: str, path: str) -> str:
    """Return the name that a path stands for, when it is written in the file `name`."""
    return os.path.normpath(Path(name).parent / path)
