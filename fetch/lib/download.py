"""Download files by name and SHA-256: download.py LIST FOLDER [PROJECT=INDEX...].

LIST has a line `SHA256 PROJECT FILENAME [URL]` for each, which lands in FOLDER/SHA256/FILENAME.
Without a URL, the indexes are the project's own, PIP_EXTRA_INDEX_URL and PIP_INDEX_URL (else pip's
default). Unlike `pip download`, this runs no code of a source distribution.
"""

import errno
import hashlib
import html
import os
import re
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from base64 import b64encode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException, HTTPResponse
from importlib import import_module
from pathlib import Path

ATTEMPTS = 4
THROTTLED_DELAYS = (2, 4, 8, 16, 32)
LONGEST_DELAY = 120


def indexes(project: str) -> list[str]:
    own_indexes = [
        pair.partition("=")[2] for pair in sys.argv[3:] if pair.startswith(f"{project}=")
    ]
    main = os.environ.get("PIP_INDEX_URL")
    if not main:
        main = import_module("pip._internal.models.index").PyPI.simple_url
    return [*own_indexes, *os.environ.get("PIP_EXTRA_INDEX_URL", "").split(), str(main)]


def get(url: str) -> HTTPResponse:
    """Open a URL, with any login in it, and wait while the server throttles."""
    parts = urllib.parse.urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    if login:
        token = b64encode(urllib.parse.unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    delays = list(THROTTLED_DELAYS)
    while True:
        try:
            response: HTTPResponse = urllib.request.urlopen(request, timeout=120)
            return response
        except urllib.error.HTTPError as error:
            header = error.headers.get("Retry-After", "")
            retry_after = int(header) if header.isdecimal() else 0
            if error.code != 429 and not header:
                raise
            if not delays or retry_after > LONGEST_DELAY:
                sys.exit(f"error: {host} is throttling requests. Try later, or log in to it.")
            time.sleep(max(delays.pop(0), retry_after))


def links(project: str, filename: str, problems: list[str]) -> Iterator[str]:
    """Yield the file's URL on each index that lists it, and add any failure to `problems`."""
    for index in indexes(project):
        page = f"{index.rstrip('/')}/{project}/"
        try:
            text = get(page).read().decode()
        except (OSError, HTTPException) as error:
            if getattr(error, "code", None) != 404:
                problems.append(f"cannot reach {urllib.parse.urlsplit(index).hostname}: {error}")
            continue  # Another index may have it, and the hash decides.
        for href in re.findall(r"""href=["']([^"'#]+)""", text):
            if urllib.parse.unquote(href).rpartition("/")[2] == filename:
                yield urllib.parse.urljoin(page, html.unescape(href))


def save(url: str, path: Path, sha256: str) -> str:
    """Download a file and return its hash. The file is kept only if that is `sha256`."""
    partial = path.with_name(f".{os.urandom(8).hex()}")  # Two rows may have the same hash.
    digest = hashlib.sha256()
    try:
        with get(url) as response, partial.open("xb") as file:
            while block := response.read(1 << 20):
                digest.update(block)
                file.write(block)
        if digest.hexdigest() == sha256:
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return digest.hexdigest()


def download(folder: Path, sha256: str, project: str, filename: str, *urls: str) -> Path:
    path = folder / sha256 / filename
    path.parent.mkdir(parents=True, exist_ok=True)
    problems = ["no index lists it"]
    for attempt in range(ATTEMPTS):
        if path.exists():
            break
        time.sleep(attempt)
        for url in urls or links(project, filename, problems):
            try:
                actual_sha256 = save(url, path, sha256)
            except (OSError, HTTPException) as error:
                if getattr(error, "errno", None) == errno.ENOSPC:
                    sys.exit(f"error: cannot save {filename}: the disk is full")
                problems.append(str(error))
                continue
            if actual_sha256 == sha256:
                return path
            problems.append(f"its SHA-256 is {actual_sha256}, and the lock has {sha256}")
    if not path.exists():
        sys.exit(f"error: cannot download {urls[0] if urls else filename}: {problems[-1]}")
    return path


if __name__ == "__main__":
    if Path("/run/secrets/ca").exists():
        os.environ["SSL_CERT_FILE"] = "/run/secrets/ca"
    rows = [line.split() for line in Path(sys.argv[1]).read_text().splitlines()]
    target = Path(sys.argv[2])
    target.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda row: download(target, *row), rows))
