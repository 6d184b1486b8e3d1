"""Files that a release gives by URL or path, pinned by hash and put into the store."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from imgbuild.core import events
from imgbuild.core.display import redact, without_login
from imgbuild.core.errors import BadInput, CheckFailed, Error, Offline
from imgbuild.core.files import hash_file
from imgbuild.core.findings import Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.python.solving.uv import IndexFile
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import DownloadPin, Stored
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

if TYPE_CHECKING:
    from imgbuild.inputs.files.download import Downloader

_HASH_BY_TOKEN = Memo("file-of-token", str)
"""The hash of the file that a URL with a token gave. A record holds only a hash of the URL."""
_WORKSPACE_HASHES = Memo("own-file", str)
"""The hash of a large file of the workspace, by its path, inode, size and times."""
_LARGE_SIZE = 64 << 20


def is_from(pin: Stored, url: str) -> bool:
    """Return whether a pinned file came from a URL.

    Secrets in either URL are ignored, since an older lock has them in the query.
    """
    return redact(pin.origin or "") == redact(url)


@dataclass(frozen=True)
class DirectFiles:
    """Pins the files of one entry of the lock, and puts them into the store."""

    recipe: Recipe
    store: Store
    offline: bool
    entry: str
    """The entry of the lock that holds the files, as `lock --update` names it."""
    findings: Findings
    watch: bool
    """Whether to also ask the server if it still has a file that is in the store."""

    def from_url(
        self, url: str, sha256: str | None, locked: Stored | None, where: str
    ) -> DownloadPin:
        """Return the pin of the file at a URL, and download the file if the store lacks it.

        Without `sha256`, the first download decides the hash. After that the lock holds it.
        """
        store = self.store
        origin = redact(url)
        expected = sha256 or (locked.sha256 if locked and is_from(locked, url) else None)
        # A token in the URL may select another file, and the lock does not record the token. So the
        # file is downloaded once for each new token.
        has_token = not sha256 and without_login(url) != origin and not self.offline
        is_unchecked = has_token and store.recall(_HASH_BY_TOKEN, url) != expected
        if locked and locked.origin == without_login(url):  # An older lock records the token.
            is_unchecked = False
        if is_unchecked or not (expected and store.has(expected)):
            actual = self._fetch(url)
            if expected and actual != expected:
                expected_by = "the release" if sha256 else "the lock"
                update = f"imgbuild lock {self.recipe.name} --update {self.entry}"
                advice = "correct 'sha256'" if sha256 else f"run: {update}"
                raise CheckFailed(
                    f"{where}: SHA-256 mismatch for {origin}: {expected_by} has {expected}, "
                    f"and the server sent {actual}",
                    f"Load a bundle that has the old file. To take the new one, {advice}",
                )
            expected = actual
        elif self.watch and not self.offline:
            self._mention_change(url, expected, where)
        if has_token and store.recall(_HASH_BY_TOKEN, url) != expected:
            store.remember(_HASH_BY_TOKEN, url, expected)
        return DownloadPin(origin=origin, sha256=expected, size=store.path(expected).stat().st_size)

    def from_workspace(self, name: str) -> DownloadPin:
        """Copy a file of the workspace into the store, and return its pin."""
        store = self.store
        path = self.recipe.workspace.path(name)
        status = path.stat()
        # No program can set a file's ctime, so a large file need not be hashed on every run.
        key = [str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        is_large = status.st_size > _LARGE_SIZE
        sha256 = store.recall(_WORKSPACE_HASHES, key) if is_large else None
        if not (sha256 and store.has(sha256)):
            with store.scratch() as scratch:
                try:
                    shutil.copyfile(path, scratch / "copy")
                except PermissionError:
                    raise BadInput(f"cannot read {name}: permission denied") from None
                sha256 = hash_file(scratch / "copy")
                if not store.has(sha256):
                    store.admit(scratch / "copy")
            if is_large:
                store.remember(_WORKSPACE_HASHES, key, sha256)
        size = store.path(sha256).stat().st_size
        is_executable = bool(status.st_mode & 0o100)
        return DownloadPin(origin=name, sha256=sha256, size=size, executable=is_executable)

    @cached_property
    def downloader(self) -> "Downloader":
        from imgbuild.inputs.files.download import Downloader  # It is slow to import.

        return Downloader(self.store, ())

    def _fetch(self, url: str) -> str:
        """Download a file into the store, and return its hash."""
        if self.offline and not url.startswith("file:"):
            raise Offline(f"the store is missing {redact(url)}")
        name = url.partition("?")[0].rpartition("/")[2]
        with events.step(f"download {name}"):
            return self.downloader.fetch(IndexFile(name, url, None, None))

    def _mention_change(self, url: str, sha256: str, where: str) -> None:
        """Warn if the server no longer has the pinned file.

        A large one is compared by size alone.
        """
        size = self.store.path(sha256).stat().st_size
        pin_is_kept = f"the pin {sha256[:12]} is kept"
        try:
            if size > _LARGE_SIZE:
                has_changed = self.downloader.size(url) not in (size, None)
            else:
                has_changed = self._fetch(url) != sha256
        except Error as error:
            detail = f"{where}: {error.message}; {pin_is_kept}"
            self.findings.warn(Warn.UPSTREAM_MOVED, self.entry, detail)
            return
        if has_changed:
            advice = "Only this store has the file. To keep it: imgbuild bundle RELEASE -o FILE"
            detail = f"{where}: {url} has changed; {pin_is_kept}"
            self.findings.warn(Warn.UPSTREAM_MOVED, self.entry, detail, advice)
