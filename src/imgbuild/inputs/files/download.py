"""Downloads files from an index or any other server, with retries, resuming and a hash check."""

import io
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import requests

from imgbuild.core import http, process, retry
from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.core.files import hash_file
from imgbuild.core.retry import Fault, Retryable
from imgbuild.inputs.python.solving.settings import certificates, index_urls
from imgbuild.inputs.python.solving.uv import IndexFile, file_server
from imgbuild.store.store import Store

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
        self.session = http.session()
        self.certificates = certificates()
        # uv leaves an index's login out of the URLs of its files.
        self.logins = {
            (url.hostname, url.port): (unquote(url.username), unquote(url.password or ""))
            for url in map(urlsplit, [*indexes, *index_urls()])
            if url.username
        }

    def page(self, url: str) -> Page:
        """Return a project's page. A missing page counts as empty."""
        if url.startswith("file:"):
            path = _local_path(url) / "index.html"
            return Page(url, html=path.read_text() if path.exists() else "")

        def attempt() -> Page:
            with self._get(url, {"Accept": _PAGE_TYPES}, expected_errors=(404,)) as response:
                if not response.ok:
                    return Page(url)
                if "json" in response.headers.get("Content-Type", ""):
                    return Page(response.url, files=response.json().get("files", []))
                return Page(response.url, html=response.text)

        return retry.with_retries(attempt)

    def fetch(self, index_file: IndexFile) -> str:
        """Put a file into the store, and return its hash."""
        if index_file.sha256 and self.store.has(index_file.sha256):
            return index_file.sha256
        try:
            with self.store.scratch() as scratch:
                return self.store.admit(self._verified(index_file, scratch / "download"))
        except OSError as error:
            self.store.raise_if_disk_full(error)
            raise

    def size(self, url: str) -> int | None:
        """Return a file's size, if a server reports it."""
        if urlsplit(url).scheme not in ("http", "https"):
            return None
        with self._get(url, {}) as response:
            length = response.headers.get("Content-Length", "")
        return int(length) if length.isdecimal() else None

    @contextmanager
    def _get(
        self, url: str, headers: Mapping[str, str], expected_errors: tuple[int, ...] = ()
    ) -> Iterator[requests.Response]:
        """Yield an answer whose body is still to be read. If that breaks off, raise `Retryable`."""
        parts = urlsplit(url)
        try:
            response = self.session.get(
                url,
                headers={"Accept-Encoding": "identity", **headers},
                auth=self.logins.get((parts.hostname, parts.port)),
                stream=True,
                timeout=retry.busy_silence_limit(),
                verify=self.certificates or True,
            )
        except requests.RequestException as error:
            raise _broken_connection(url, error).final() from None  # The session has retried.
        with response:
            if not response.ok and response.status_code not in expected_errors:
                raise _refusal(url, response)
            try:
                yield response
            except requests.RequestException as error:
                raise _broken_connection(url, error) from None

    def _verified(self, index_file: IndexFile, path: Path) -> Path:
        """Download and check the hash. A mismatch is retried once."""
        for _ in range(2):
            path.unlink(missing_ok=True)
            retry.with_retries(partial(self._resume, index_file.url, path))
            if not index_file.sha256 or (actual := hash_file(path)) == index_file.sha256:
                return path
        raise CheckFailed(
            f"SHA-256 mismatch for {index_file.file}: expected {index_file.sha256}, got {actual}",
            "Nothing was stored. Find out why the index or its mirror differs.",
        )

    def _resume(self, url: str, path: Path) -> None:
        """Download what a file still lacks."""
        if url.startswith("file:"):
            if not _local_path(url).exists():
                raise MissingResource(f"cannot read {url}: there is no such file")
            shutil.copyfile(_local_path(url), path)
            return
        start = _size(path)
        try:
            with (
                self._get(url, {"Range": f"bytes={start}-"} if start else {}) as response,
                path.open("ab" if response.status_code == 206 else "wb") as file,
            ):
                for block in response.iter_content(1 << 18):
                    process.check_interrupt()
                    file.write(block)
        except Retryable as error:
            if _size(path) > start:  # A server that fell silent halfway is worth another attempt.
                error.fault = Fault.CUT_SHORT
            raise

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
        """Return a byte range, or None if the server does not support range requests."""

        def attempt() -> bytes | None:
            with self._get(url, {"Range": f"bytes={start}-{end - 1}"}, _NO_RANGES) as response:
                is_part = response.status_code == 206 and len(response.content) == end - start
                return response.content if is_part else None

        return retry.with_retries(attempt)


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


def _local_path(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


def _refusal(url: str, response: requests.Response) -> MissingResource:
    message = f"cannot download {url}: it answers {response.status_code} {response.reason}"
    fault, retry_after = http.fault_of_answer(response.status_code, response.headers)
    if fault:
        return file_server(url).failure(message, fault, retry_after).final()
    if response.status_code in (401, 403):
        return MissingResource(message, "Check your login for that server.")
    return MissingResource(message, "If the file is gone from there, load a bundle that has it.")


def _broken_connection(url: str, error: requests.RequestException) -> Retryable:
    fault = http.fault_of_error(error)
    cause = str(error).rpartition("] ")[2].strip("\"')")
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        fault, cause = Fault.CUT_SHORT, "the download was truncated"
    elif fault is Fault.SILENT:
        cause = f"timed out after {retry.busy_silence_limit()} s"
    return file_server(url).failure(f"cannot download {url}: {cause}", fault)
