"""Text files, in whichever encoding people save them."""

import json
import re
from pathlib import Path

from imgbuild.core.display import size
from imgbuild.core.errors import BadInput


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise BadInput(f"{path} is larger than the limit of {size(limit)}")
    return data


def as_utf8(data: bytes, name: str = "the file") -> bytes:
    """Undo a byte-order mark and UTF-16 or UTF-32. Other bytes stay, as a diff may need them."""
    text = _decode(data, name, errors="surrogateescape")
    return text.encode(errors="surrogateescape")


def decode(data: bytes, name: str) -> str:
    """Return a file's text with plain line ends."""
    return re.sub(r"\r\n?", "\n", _decode(data, name))


def _decode(data: bytes, name: str, errors: str = "strict") -> str:
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        message = f"{name}:{line}: this is not {error.encoding.upper()} text"
        raise BadInput(message, "Save the file as UTF-8.") from None
