"""Text as people save it, and text as it may be shown."""

import codecs
import hashlib
import json
import re
from pathlib import Path

from imgbuild.errors import BadInput

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise BadInput(f"{path} is larger than the limit of {size(limit)}")
    return data


def as_utf8(data: bytes) -> bytes:
    """Undo a byte-order mark and UTF-16 or UTF-32. Other bytes stay as they are."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if encoding is None and len(data) > 3 and b"\0\0" in (data[0:4:2], data[1:4:2]):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode() if encoding else data
    except UnicodeError:
        return data


def decode(data: bytes, name: str) -> str:
    """A file's text with plain line ends, whichever way it was saved."""
    data = as_utf8(data)
    try:
        return re.sub(r"\r\n?", "\n", data.decode())
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        message = f"{name}:{line}: this is not UTF-8 text"
        raise BadInput(message, "Save the file as UTF-8.") from None


def saved_like(text: str, original: bytes) -> bytes:
    """Text with the encoding, byte-order mark and line ends that a file had."""
    if b"\r\n" in as_utf8(original):
        text = text.replace("\n", "\r\n")
    mark = next((mark for mark in _MARKS if original.startswith(mark)), b"")
    return mark + text.encode(_MARKS.get(mark, "utf-8"))


def redact(text: str) -> str:
    """Remove the passwords and tokens of the URLs in a text. An ssh user name is no secret."""
    text = re.sub(r"(?i)\b(https?://)[^/\s]*@", r"\1", text)
    return re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1@", text)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(*values: object) -> str:
    """A SHA-256 of plain data, whatever the order of its mappings."""
    return sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode())


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}{'es' if noun.endswith('ch') else 's'}"


def some(names: list[str], most: int = 5) -> str:
    """A list cut short: 'a, b and 3 more'."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
