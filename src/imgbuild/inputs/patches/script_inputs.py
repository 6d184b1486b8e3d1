"""The files of this machine that a patch script reads, so that it runs again only if one changes.

Those are the workspace's files, and any other that it names by an absolute path.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from imgbuild.core.files import hash_file
from imgbuild.inputs.patches.watching import watching
from imgbuild.recipe.patch import PatchFile, kind_of

MAX_FILES = 20_000
_NOT_INPUTS = {".git", ".imgbuild", ".venv"}
_UPWARDS = re.compile(r"""\.\.[/"']|\bparents\b|parent\.parent|dirname.*dirname""")
_NOT_LISTED = (".lock.json", ".pyc")
_COMPILED = re.compile(r"__pycache__/([^./]+)[^/]*$")
_ABSOLUTE = re.compile(r"(?:(?<![\w.*/:})\]-])|(?<=:-))((?:/[\w.+@-]+)+/?)([$*{]?)")

Hashes = Mapping[str, str | None]
"""The hash of each file by its path, or None for one that must not exist."""


@dataclass
class ScriptInputs:
    """Watches the runs of one script."""

    patch: PatchFile
    workspace: Path
    hashes: Hashes | None = field(default=None, init=False)
    """What the runs have read, or None if that is not known."""

    @cached_property
    def _files(self) -> dict[str, os.stat_result]:
        return {file: Path(file).stat() for file in islice(_walk(self.workspace), MAX_FILES)}

    @property
    def listing(self) -> list[object]:
        """What a script can learn of the workspace without opening a file."""
        files = (item for item in self._files.items() if not item[0].endswith(_NOT_LISTED))
        return [(file, status.st_mode, status.st_size > 0) for file, status in files]

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Set `hashes` to the files that are read during the block."""
        patch = self.patch
        texts = [patch.content.decode(), *patch.patch.args, *patch.patch.env.values()]
        watched = {*self._files, *filter(os.path.isfile, _named(texts))}
        with watching(watched) as read:
            yield
        if len(self._files) == MAX_FILES or str(patch.path) not in self._files:
            return
        # Python reads only a module's compiled file, for as long as its source stays the same.
        read |= {_COMPILED.sub(r"\1.py", file) for file in read}
        scripts = (Path(file) for file in read if kind_of(file) == "script")
        texts += (file.read_text(errors="replace") for file in scripts if file.is_file())
        named = _named(texts)
        if any(map(os.path.isdir, named)) or any(map(_UPWARDS.search, texts)):
            return  # It may read anything there.
        missing = {path for path in named if not Path(path).exists()}
        unwatched = {path for path in named - watched if Path(path).is_file()} - _named(texts[:1])
        hashes = {path: _hash(path) for path in sorted(read | missing | unwatched)}
        if not any(map(self._was_saved_meanwhile, read & self._files.keys())):
            self.hashes = hashes

    def _was_saved_meanwhile(self, file: str) -> bool:
        path = Path(file)
        return not path.exists() or path.stat().st_ctime_ns != self._files[file].st_ctime_ns


def are_unchanged(hashes: Hashes) -> bool:
    return all(_hash(path) == known for path, known in hashes.items())


def _hash(path: str) -> str | None:
    if not os.path.lexists(path):
        return None
    return hash_file(Path(path)) if Path(path).is_file() and os.access(path, os.R_OK) else ""


def _named(texts: Iterable[str]) -> set[str]:
    """Return the absolute paths in some texts. One that goes on with a variable is its folder."""
    matches = (match for text in texts for match in _ABSOLUTE.findall(text))
    return {path.rpartition("/")[0] if goes_on else path for path, goes_on in matches} - {""}


def _walk(top: Path) -> Iterator[str]:
    """Yield the paths of the files below a folder, in a fixed order."""
    for folder, folders, names in os.walk(top, followlinks=True):
        folders[:] = sorted({*folders} - _NOT_INPUTS)
        yield from filter(os.path.isfile, (f"{folder}/{name}" for name in sorted(names)))
