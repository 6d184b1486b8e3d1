"""Downloads files from a package index, with retries, resuming and a hash check."""

import io
import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import requests
from urllib3.exceptions import ReadTimeoutError

from imgbuild.core import process, retry
from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.core.files import hash_file
from imgbuild.inputs.python.solving.settings import (
    SLOW_INDEX,
    certificates,
    index_timeout,
    index_urls,
)
from imgbuild.inputs.python.solving.uv import NO_SPACE, DiskFull, IndexFile, Throttled
from imgbuild.store.store import Store

ATTEMPTS = 5
_TAIL = 1 << 18
_BLOCK = 1 << 16
_NO_RANGES = (400, 403, 405, 416, 501)
_PAGE_TYPES = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


class Page(NamedTuple):
    """A project's page on an index: its files as JSON has them, or else HTML."""

    url: str
    files: list[dict[str, Any]] | None = None
    html: str = ""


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
        for attempt in itertools.count():
            response = self.session.get(
                url,
                headers={"Accept-Encoding": "identity", **headers},
                auth=self.logins.get((parts.hostname, parts.port)),
                stream=True,
                timeout=index_timeout(),
                verify=self.certificates or True,
            )
            if not _is_throttled(response):
                break
            response.close()
            asked = retry.retry_after(response.headers.get("Retry-After", ""))
            if not retry.wait(f"{parts.hostname} is throttling requests", attempt, asked):
                raise Throttled(url)
        response.raise_for_status()
        return response

    def page(self, url: str) -> Page:
        """A project's page. A missing page counts as empty."""
        if url.startswith("file:"):
            path = Path(unquote(urlsplit(url).path), "index.html")
            return Page(url, html=path.read_text() if path.exists() else "")
        for attempt in range(ATTEMPTS):
            process.pause(attempt**2 / 4)
            try:
                with self.get(url, {"Accept": _PAGE_TYPES}) as response:
                    if "json" in response.headers.get("Content-Type", ""):
                        return Page(response.url, files=response.json().get("files", []))
                    return Page(response.url, html=response.text)
            except requests.RequestException as error:
                if error.response is not None and error.response.status_code == 404:
                    return Page(url)
                failure = _failure(url, error)
                if _is_silence(error):
                    break
        raise failure

    def fetch(self, index_file: IndexFile) -> str:
        """Put a file into the store, and return its hash."""
        if index_file.sha256 and self.store.has(index_file.sha256):
            return index_file.sha256
        try:
            with self.store.scratch() as scratch:
                return self.store.admit(self._verified(index_file, scratch / "download"))
        except OSError as error:
            if error.errno in NO_SPACE:
                raise DiskFull(f"{index_file.file} in the store {self.store.root}") from None
            raise

    def size(self, url: str) -> int | None:
        """A file's size, if the server reports it."""
        try:
            with self.get(url, {}) as response:
                length = response.headers.get("Content-Length", "")
        except requests.exceptions.InvalidSchema:
            return None
        except requests.RequestException as error:
            raise _failure(url, error) from None
        return int(length) if length.isdecimal() else None

    def _verified(self, index_file: IndexFile, path: Path) -> Path:
        """Download and check the hash. A mismatch is retried once."""
        for _ in range(2):
            path.unlink(missing_ok=True)
            self._download(index_file.url, path)
            if not index_file.sha256 or (found := hash_file(path)) == index_file.sha256:
                return path
        raise CheckFailed(
            f"SHA-256 mismatch for {index_file.file}: expected {index_file.sha256}, got {found}",
            "Nothing was stored. Find out why the index or its mirror differs.",
        )

    def _download(self, url: str, path: Path) -> None:
        for attempt in range(ATTEMPTS):
            process.pause(attempt**2 / 4)
            before = _size(path)
            try:
                return self._continue(url, path)
            except FileNotFoundError:
                raise MissingResource(f"cannot read {url}: there is no such file") from None
            except requests.RequestException as error:
                failure = _failure(url, error)
                if _is_silence(error) and _size(path) <= before:
                    break
        raise failure

    def _continue(self, url: str, path: Path) -> None:
        if url.startswith("file:"):
            shutil.copyfile(unquote(urlsplit(url).path), path)
            return
        have = _size(path)
        with (
            self.get(url, {"Range": f"bytes={have}-"} if have else {}) as response,
            path.open("ab" if response.status_code == 206 else "wb") as file,
        ):
            for block in response.iter_content(1 << 18):
                process.check_interrupt()
                file.write(block)

    def open(self, index_file: IndexFile) -> io.BufferedIOBase | io.RawIOBase:
        """Open a file for random access. A large one is read with range requests if possible."""
        if (
            index_file.sha256
            and (index_file.size or 0) > 4 * _TAIL
            and not self.store.has(index_file.sha256)
        ):
            remote = _Ranges(self, index_file.url, index_file.size or 0)
            if remote.are_served():
                return io.BufferedReader(remote, _BLOCK)
        return self.store.path(self.fetch(index_file)).open("rb")

    def part(self, url: str, start: int, end: int) -> bytes | None:
        """A byte range, or None if the server does not support range requests."""
        for attempt in range(ATTEMPTS):
            process.pause(attempt**2 / 4)
            try:
                with self.get(url, {"Range": f"bytes={start}-{end - 1}"}) as response:
                    is_part = response.status_code == 206 and len(response.content) == end - start
                    return response.content if is_part else None
            except requests.RequestException as error:
                if error.response is not None and error.response.status_code in _NO_RANGES:
                    return None
                failure = _failure(url, error)
                if _is_silence(error):
                    break
        raise failure


class _Ranges(io.RawIOBase):
    """A remote file, fetched as it is read. A zip archive lists its members at its end."""

    def __init__(self, downloader: Downloader, url: str, size: int) -> None:
        self.downloader = downloader
        self.url = url
        self.size = size
        self.position = 0
        self.tail = b""

    def are_served(self) -> bool:
        if not self.url.startswith("file:"):
            self.tail = self.downloader.part(self.url, self.size - _TAIL, self.size) or b""
        return bool(self.tail)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        tail_start = self.size - len(self.tail)
        if self.position >= tail_start:
            data = self.tail[self.position - tail_start :][: len(buffer)]
        else:
            end = min(self.position + len(buffer), tail_start)
            data = self.downloader.part(self.url, self.position, end) or b""
            if not data:
                raise MissingResource(f"{self.url} stopped serving parts of the file", "Try again.")
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _is_throttled(response: requests.Response) -> bool:
    return response.status_code == 429 or (not response.ok and "Retry-After" in response.headers)


def _is_silence(error: requests.RequestException) -> bool:
    """In the middle of a body, requests reports a timeout as a broken connection."""
    return isinstance(error, requests.Timeout) or isinstance(error.__context__, ReadTimeoutError)


def _failure(url: str, error: requests.RequestException) -> MissingResource:
    cause = str(error).rpartition("] ")[2].strip("\"')")
    advice = "Check the network, and try again."
    if isinstance(error, requests.HTTPError) and error.response is not None:
        cause = f"it answers {error.response.status_code} {error.response.reason}"
        if error.response.status_code in (401, 403):
            advice = "Check your login for that server."
        elif error.response.status_code in (404, 410):
            advice = "If the file is gone from there, load a bundle that has it."
    elif isinstance(error, requests.exceptions.ChunkedEncodingError):
        cause = "the download was truncated"
    elif _is_silence(error):
        cause = f"timed out after {index_timeout():g} s"
        advice = SLOW_INDEX
    return MissingResource(f"cannot download {url}: {cause}", advice)
