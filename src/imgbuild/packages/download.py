"""Files from a package index: retried, resumed, and taken only if their hash is right."""

import io
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import requests

from imgbuild import process
from imgbuild.errors import CheckFailed, MissingResource
from imgbuild.packages.resolver import IndexFile
from imgbuild.packages.settings import certificates, index_urls
from imgbuild.store.files import Store, hash_file

ATTEMPTS = 5
_TAIL = 1 << 18


class Downloader:
    def __init__(self, store: Store, indexes: Iterable[str]) -> None:
        self.store = store
        self.session = requests.Session()
        self.certificates = certificates()
        # uv leaves an index's login out of the URLs of its files.
        self.logins = {
            (url.hostname, url.port): (unquote(url.username), unquote(url.password or ""))
            for url in map(urlsplit, [*indexes, *index_urls()])
            if url.username
        }

    def get(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        parts = urlsplit(url)
        response = self.session.get(
            url,
            headers={"Accept-Encoding": "identity", **headers},
            auth=self.logins.get((parts.hostname, parts.port)),
            stream=True,
            timeout=3 * process.network_timeout(),
            verify=self.certificates or True,
        )
        response.raise_for_status()
        return response

    def fetch(self, index_file: IndexFile) -> str:
        """Put a file into the store, and return its hash."""
        if index_file.sha256 and self.store.has(index_file.sha256):
            return index_file.sha256
        with self.store.scratch() as scratch:
            path, cause, wrong = scratch / "download", "", None
            for attempt in range(ATTEMPTS):
                process.pause(attempt**2 / 4)
                try:
                    self._continue(index_file.url, path)
                except (requests.RequestException, FileNotFoundError) as error:
                    cause = _cause(error)
                    continue
                if not index_file.sha256 or (found := hash_file(path)) == index_file.sha256:
                    return self.store.admit(path)
                if found == wrong:  # The same wrong bytes twice are no accident of the network.
                    break
                wrong = found
                path.unlink()
        if wrong:
            raise CheckFailed(
                f"the server sent other bytes for {index_file.file}: "
                f"{wrong}, not {index_file.sha256}",
                "Nothing was stored. Find out why the index or its mirror differs.",
            )
        raise MissingResource(
            f"cannot download {index_file.url}: {cause}", "Check the network, and try again."
        )

    def _continue(self, url: str, path: Path) -> None:
        if url.startswith("file:"):
            shutil.copyfile(unquote(urlsplit(url).path), path)
            return
        have = path.stat().st_size if path.exists() else 0
        with (
            self.get(url, {"Range": f"bytes={have}-"} if have else {}) as response,
            path.open("ab" if response.status_code == 206 else "wb") as file,
        ):
            for block in response.iter_content(1 << 18):
                process.check_interrupt()
                file.write(block)

    def open(self, index_file: IndexFile) -> io.BufferedIOBase | io.RawIOBase:
        """A file to read parts of. A large one is not downloaded if its server gives ranges."""
        if (
            index_file.sha256
            and (index_file.size or 0) > 4 * _TAIL
            and not self.store.has(index_file.sha256)
        ):
            with suppress(OSError):
                return _Ranges(self, index_file.url, index_file.size or 0)
        return self.store.path(self.fetch(index_file)).open("rb")


class _Ranges(io.RawIOBase):
    """The end of a remote file, where a zip archive lists its members, fetched as it is read."""

    def __init__(self, downloader: Downloader, url: str, size: int) -> None:
        self.downloader, self.url, self.size = downloader, url, size
        self.position, self.tail = 0, b""
        self._reach(size - _TAIL)

    def _reach(self, start: int) -> None:
        end = self.size - len(self.tail)
        if start < end:
            with self.downloader.get(self.url, {"Range": f"bytes={start}-{end - 1}"}) as response:
                if response.status_code != 206 or len(response.content) != end - start:
                    raise OSError("the server gives no ranges")
                self.tail = response.content + self.tail

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        self._reach(self.position)
        start = self.position - (self.size - len(self.tail))
        data = self.tail[start : start + len(buffer)]
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def _cause(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"it answers {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the download was cut short"
    if isinstance(error, requests.Timeout):
        return "no answer"
    return str(error).rpartition("] ")[2].strip("\"')")
