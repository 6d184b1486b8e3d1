"""Reads and writes bundles.

A bundle is a plain tar. Its first member is a manifest with the hash of every file, and its last is
the hash of that manifest.
"""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.core.files import hash_file, replacing
from imgbuild.core.hashing import sha256

FORMAT = 1
_MANIFEST = "bundle.json"
_MANIFEST_HASH = "bundle.sha256"
_MAX_MANIFEST = 16 << 20


def write_bundle(path: Path, about: Mapping[str, object], members: Mapping[str, Path]) -> None:
    """Write a bundle of some files, by member name. `about` is added to its manifest."""
    hashes = {name: hash_file(file) for name, file in members.items()}
    fields = {"format": FORMAT, **about, "members": hashes}
    manifest = json.dumps(fields, indent=2, sort_keys=True).encode()
    with replacing(path) as stream, tarfile.open(fileobj=stream, mode="w") as archive:

        def add(name: str, content: IO[bytes], size: int) -> None:
            member = tarfile.TarInfo(name)
            member.size = size
            archive.addfile(member, content)

        add(_MANIFEST, io.BytesIO(manifest), len(manifest))
        for name, file in sorted(members.items()):
            with file.open("rb") as content:
                add(name, content, file.stat().st_size)
        add(_MANIFEST_HASH, io.BytesIO(sha256(manifest).encode()), 64)


def read_bundle(path: Path, folder: Path) -> tuple[dict[str, Any], dict[str, Path]]:
    """Unpack a bundle into a folder and check it. Return its manifest and each member's path.

    The files get numbers for names, so a member's name can never lead out of the folder.
    """
    try:
        with tarfile.open(path, "r|*", bufsize=1 << 16) as archive:
            entries = ((m.name, archive.extractfile(m) if m.isfile() else None) for m in archive)
            name, content = next(entries, ("", None))
            if name != _MANIFEST or not content:
                raise BadInput(f"{path} is not a bundle")
            manifest_bytes = content.read(_MAX_MANIFEST)
            manifest = _parse_manifest(manifest_bytes, path)
            members: dict[str, Path] = {}
            for name, content in entries:
                is_complete = members.keys() == manifest["members"].keys()
                if name == _MANIFEST_HASH and content and is_complete:
                    if content.read(65) == sha256(manifest_bytes).encode():
                        return manifest, members
                    break
                members[name] = folder / str(len(members))
                expected = manifest["members"].get(name)
                if not content or _copy_and_hash(content, members[name]) != expected:
                    raise _damaged(path, f"{name} is not as listed")
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        if error.filename != str(path):
            raise
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (tarfile.TarError, EOFError) as error:
        raise _damaged(path, str(error)) from None
    raise _damaged(path, "it is truncated, or its list has been changed")


def _parse_manifest(content: bytes, path: Path) -> dict[str, Any]:
    try:
        manifest = dict(json.loads(content))
        version = int(manifest["format"])
        manifest["members"] = dict(manifest.get("members", {}))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _damaged(path, "its list cannot be read") from None
    if version > FORMAT:
        message = f"{path} has bundle format {version}, and this imgbuild reads up to {FORMAT}"
        raise BadInput(message, "Upgrade imgbuild.")
    return manifest


def _copy_and_hash(content: IO[bytes], path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        while block := content.read(1 << 20):
            digest.update(block)
            file.write(block)
    return digest.hexdigest()


def _damaged(path: Path, how: str) -> CheckFailed:
    return CheckFailed(f"the bundle {path} is damaged: {how}", "Nothing was loaded. Copy it again.")
