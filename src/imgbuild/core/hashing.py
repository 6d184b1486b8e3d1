"""Hashes of bytes and of plain data."""

import hashlib
import json
import re


def is_full_git_hash(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-fA-F]{40}", text))


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(*values: object) -> str:
    """Return a SHA-256 of plain data, independent of key order."""
    return sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode())
