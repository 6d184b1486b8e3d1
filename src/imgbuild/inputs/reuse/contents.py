"""Reads a published wheel: its libraries, its other files, and what it says of its build."""

import base64
import csv
import hashlib
import io
import re
import zipfile
import zlib
from typing import NamedTuple

from imgbuild.core.errors import CheckFailed
from imgbuild.cuda import cubin, elf, fatbin
from imgbuild.inputs.python.solving.contents import is_metadata, read_wheel
from imgbuild.recipe.lock import FilePin
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

# As setuptools-scm and versioneer write it into the package.
_COMMIT = re.compile(rb"""(?:commit_id = ['"]g|"full-revisionid": ")([0-9a-f]{7,40})['"]""")


class Library(NamedTuple):
    """A shared library or a program."""

    machine: int
    soname: str
    needed: list[str]
    units: list[fatbin.Unit]
    sha1: str


class Contents(NamedTuple):
    requires: list[str]
    libraries: dict[str, Library]
    blobs: dict[str, str]
    """Git's hash of each other file."""
    commits: list[str]
    """The start of each commit that it says it was built from."""


_CONTENTS = Memo("published-wheel", Contents)


def read_contents(store: Store, pin: FilePin) -> Contents:
    """Return the contents of a stored wheel, or raise if any file in it is damaged."""

    def read() -> Contents:
        try:
            return _read(store, pin)
        except (zipfile.BadZipFile, zlib.error, EOFError, elf.Damaged) as error:
            store.raise_if_damaged(pin.sha256)
            message = f"{pin.file} is damaged: {error}"
            raise CheckFailed(message, "Use another wheel, or remove 'build.reuse'.") from None

    return store.memo(_CONTENTS, [pin.sha256, pin.version], read)


def _read(store: Store, pin: FilePin) -> Contents:
    path = store.path(pin.sha256)
    libraries, blobs = {}, {}
    commits = set(re.findall(r"[+.]g([0-9a-f]{7,40})\b", pin.version))
    with zipfile.ZipFile(path) as wheel:
        recorded = _recorded_hashes(wheel)
        for name in (name for name in wheel.namelist() if not name.endswith("/")):
            content = wheel.read(name)
            if is_metadata(name):
                continue
            if library := _library(name, content, recorded.get(name)):
                libraries[name] = library
                continue
            blobs[name] = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
            if re.fullmatch(r"[^/]+/_?version\.py", name):
                commits |= {commit.decode() for commit in _COMMIT.findall(content)}
    return Contents(read_wheel(path, pin.file)[0].requires, libraries, blobs, sorted(commits))


def _recorded_hashes(wheel: zipfile.ZipFile) -> dict[str, str]:
    names = [name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/RECORD", name)]
    lines = (
        line for name in names for line in wheel.read(name).decode(errors="replace").splitlines()
    )
    return {row[0]: row[1] for row in csv.reader(lines) if len(row) > 1}


def _library(name: str, content: bytes, recorded: str | None) -> Library | None:
    """Return a file as a library, or None if it is not linked dynamically."""
    file = io.BytesIO(content)
    if not (elf.is_elf(file) or name.endswith(".so")):
        return None
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    if recorded and recorded.startswith("sha256=") and recorded != f"sha256={digest}":
        raise elf.Damaged(f"{name} does not have the hash in its RECORD")
    try:
        if not elf.is_elf(file) or elf.machine(file) == cubin.MACHINE:
            return None
        linkage, units = elf.linkage(file), fatbin.units(file)
    except elf.Damaged as error:
        raise elf.Damaged(f"{name}: {error}") from None
    if not linkage:
        return None
    soname = linkage.soname or name.rpartition("/")[2]
    return Library(
        linkage.machine, soname, linkage.needed, units, hashlib.sha1(content).hexdigest()
    )
