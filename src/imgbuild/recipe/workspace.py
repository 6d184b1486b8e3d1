"""The user's folder, whose files override those of the built-in library, except its scripts."""

import functools
import os
import re
import time
from collections.abc import Iterator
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
    """A file's *name* is its path from the workspace, or from the top of the library."""

    root: Path
    revision: int = LATEST_REVISION
    """The revision of the built-in files."""

    def find(self, name: str) -> Path | None:
        places = [self.root]
        if name.partition("/")[0] in FOLDERS:
            is_ours = self.root == LIBRARY or is_private(name)
            places = self._library if is_ours else [self.root, *self._library]
        return next((place / name for place in places if (place / name).is_file()), None)

    def is_built_in(self, name: str) -> bool:
        return self.find(name) in [place / name for place in self._library]

    def is_as_shipped(self, name: str) -> bool:
        """Built in, or an exact copy of that, as a bundle leaves in a workspace."""
        shipped = next((place / name for place in self._library if (place / name).is_file()), None)
        return shipped is not None and shipped.read_bytes() == self.path(name).read_bytes()

    @property
    def _library(self) -> list[Path]:
        earlier = (REVISIONS / str(number) for number in range(self.revision, LATEST_REVISION))
        return [*earlier, LIBRARY]

    def path(self, name: str) -> Path:
        if path := self.find(name):
            return path
        folder, _, leaf = name.rpartition("/")
        advice = did_you_mean(leaf, (Path(other).name for other in self.files(folder)))
        raise BadInput(f"there is no file {name}", advice)

    def files(self, folder: str) -> list[str]:
        """The names of the files in a folder."""
        names = (
            os.path.normpath(f"{folder or '.'}/{path.name}")
            for place in (self.root, LIBRARY)
            for path in (place / folder).glob("[!.]*")
        )
        return sorted({name for name in names if self.find(name)})

    def files_below(self, folder: str) -> list[str]:
        """The names of the files in a folder and in those below it."""
        places = (self.root, LIBRARY)
        names = {str(p.relative_to(top)) for top in places for p in (top / folder).rglob("*")}
        return sorted(name for name in names if self.find(name) and not _NOT_CONTENT.search(name))

    def contents(self, name: str, where: str) -> dict[str, str]:
        """The names of the files to copy for a file or folder, by their paths inside it.

        A file's own path is empty. A link counts as what it leads to, which must be in here too.
        """
        if os.path.isabs(name) or name.partition("/")[0] == "..":  # noqa: PTH117
            raise BadInput(f"{where}: {name} is outside the workspace", "Move it inside.")
        places = [self.root, *self._library] if name.partition("/")[0] in FOLDERS else [self.root]
        top = next((place for place in places if os.path.lexists(place / name)), None)
        if not top:
            advice = f"The path starts at the folder of {where.rpartition(':')[0]}."
            raise BadInput(f"{where}: there is no file or folder {name}", advice)
        if not (names := list(_walk(top, name, (), where))):
            raise BadInput(f"{where}: the folder {name} has no files")
        return {"" if one == name else os.path.relpath(one, name): one for one in names}

    def stems(self, folder: str, suffixes: tuple[str, ...] = _SUFFIXES) -> list[str]:
        """The files of one kind in a folder, as a release names them."""
        return [Path(name).stem for name in self.files(folder) if name.endswith(suffixes)]

    def find_yaml(self, stem: str) -> str | None:
        """The name of STEM.yaml, STEM.yml or STEM/image.yaml, the workspace's first."""
        names = [stem] if stem.endswith(_SUFFIXES) else []
        names += [stem + tail + suffix for tail in ("", "/image") for suffix in _SUFFIXES]
        found = [name for name in names if self.find(name)]
        own = [name for name in found if (self.root / name).is_file()]
        if len(own) > 1:
            raise BadInput(f"both {own[0]} and {own[1]} exist", "Remove one of them.")
        return next(iter(own or found), None)

    def release_file(self, release: str) -> str:
        """The name of a release's file, given as `r27` or `versions/r27.yaml`."""
        stem = release if "/" in release else f"versions/{release}"
        if name := self.find_yaml(os.path.relpath(self.root / stem, self.root)):
            return name
        advice = did_you_mean(Path(release).stem, self.releases(built_in=True))
        raise BadInput(f"there is no release '{release}' in {self.root / 'versions'}", advice)

    def releases(self, *, built_in: bool = False) -> list[str]:
        """The releases that have a file or a lock here, and on request the library's too."""
        return [
            Path(name).stem
            for name in self.files("versions")
            if name.endswith(_SUFFIXES)
            and (built_in or (self.root / name).exists() or self.lock(Path(name).stem).exists())
        ]

    def extendable(self) -> list[str]:
        """All that `extends` can name."""
        tops = (self.root, LIBRARY)
        images = {f"images/{p.parent.name}" for top in tops for p in top.glob("images/*/image.*")}
        return [*images, *(f"versions/{release}" for release in self.releases(built_in=True))]

    def lock(self, release: str) -> Path:
        return self.root / "versions" / f"{release}.lock.json"

    def reports(self, release: str) -> Path:
        """Where a release's logs, receipt and SBOM go."""
        folder = self.root / ".imgbuild" / release
        folder.mkdir(parents=True, exist_ok=True)
        (folder.parent / ".gitignore").write_text("*\n")
        return folder

    def log(self, release: str, what: str) -> Path:
        """A new log's path. Earlier logs stay."""
        folder = self.reports(release) / "logs"
        folder.mkdir(exist_ok=True)
        return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{what}.log"


def is_private(name: str) -> bool:
    """Whether it is a script that stages or probes run, which no workspace file replaces."""
    return name.startswith(_PRIVATE) and (LIBRARY / name).is_file()


@functools.cache
def private_scripts() -> dict[str, str]:
    """The names of the scripts that stages run, by their names without `lib/`.

    A Python package is mounted as one folder, so the names of its files are not reserved.
    """
    return {
        f"{top}/{path.name}": path.relative_to(LIBRARY).as_posix()
        for top in ("build", "fetch")
        for path in (LIBRARY / top / "lib").rglob("*.*")
        if not (_NOT_CONTENT.search(path.as_posix()) or path.with_name("__init__.py").exists())
    }


def _walk(top: Path, name: str, above: tuple[Path, ...], where: str) -> Iterator[str]:
    real = Path(os.path.realpath(top / name))
    if not real.is_relative_to(top.resolve()):
        message = f"{where}: {name} leaves the workspace by a link, to {real}"
        raise BadInput(message, "Put the file itself there.")
    if not name.isprintable():
        raise BadInput(f"{where}: {name!r} is not a printable name", "Rename it.")
    if real.is_file():
        yield name
    elif real.is_dir() and real not in above:
        for inner in sorted({path.name for path in real.iterdir()} - {".git", "__pycache__"}):
            yield from _walk(top, os.path.normpath(f"{name}/{inner}"), (*above, real), where)
    else:
        raise BadInput(f"{where}: {name} is a broken or circular link, or a special file")


def beside(name: str, path: str) -> str:
    """The name of a path that the file `name` gives."""
    return os.path.normpath(Path(name).parent / path)
