"""Checks that the commit pinned for an archive's tag is what the archive's URL_HASH stands for."""

import hashlib
import tarfile
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from imgbuild.core.display import redact
from imgbuild.core.errors import CheckFailed, Error
from imgbuild.core.hashing import is_full_git_hash
from imgbuild.inputs.cmake.dependency import Archive
from imgbuild.inputs.files.direct import DirectFiles
from imgbuild.store.records import Memo

_COMMITS = Memo("archive", str)


def check_archive(direct: DirectFiles, archive: Archive) -> None:
    """Raise unless an archive holds the commit that was pinned for its tag.

    A tag can move, and then only the archive says which commit the project means.
    """
    store = direct.store
    try:
        commit = store.memo(_COMMITS, archive.hash, partial(_commit_of, direct, archive))
    except Error as error:
        if archive.is_confirmed:
            return
        error.advice = (
            f"{archive.where} declares it with a hash, which cannot be checked. Make sure that "
            f"{archive.commit} is meant, and give that 'commit' under 'deps.{archive.name}'."
        )
        raise
    if commit != archive.commit:
        raise CheckFailed(
            f"{archive.where}: the archive with that hash holds the commit {commit}, "
            f"but its tag is now {archive.commit}",
            f"Under 'deps.{archive.name}', give the 'commit' to build, and 'override: true'.",
        )


def _commit_of(direct: DirectFiles, archive: Archive) -> str:
    """Download an archive, check its hash, and return the commit that it was made from."""
    pin = direct.from_url(archive.url, None, None, archive.where)
    path = direct.store.path(pin.sha256)
    algorithm, _, expected = archive.hash.lower().partition("=")
    if algorithm not in hashlib.algorithms_guaranteed or algorithm.startswith("shake"):
        raise CheckFailed(f"{archive.where}: the hash '{archive.hash}' cannot be read")
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, algorithm).hexdigest()
    if actual != expected:
        raise CheckFailed(
            f"{algorithm.upper()} mismatch for {redact(archive.url)}: CMake expects {expected}, "
            f"and the server sent {actual}"
        )
    if not is_full_git_hash(comment := _comment(path).lower()):
        raise CheckFailed(f"{redact(archive.url)} does not say which commit it holds")
    return comment


def _comment(path: Path) -> str:
    """Return the comment of a tar or zip file, where `git archive` writes the commit."""
    with suppress(tarfile.TarError, EOFError), tarfile.open(path) as tar:
        return tar.pax_headers.get("comment", "")
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as zipped:
        return zipped.comment.decode(errors="replace")
    return ""
