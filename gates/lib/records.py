"""Checks installed files against their project's RECORD.

An image has tens of thousands of files, so paths are strings here: pathlib would take seconds.
"""

import base64
import csv
import hashlib
import os
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution
from typing import NamedTuple

from gates.lib.cores import on_all_cores

_BLOCK = 1 << 18


class Entry(NamedTuple):
    project: str
    path: str
    digest: str


def entries(name: str, project: Distribution) -> Iterator[Entry]:
    """Yield each file that a project's RECORD gives a hash for."""
    site = str(project.locate_file(""))
    lines = (project.read_text("RECORD") or "").splitlines()
    for path, digest, *_ in filter(None, csv.reader(lines)):
        if digest:
            yield Entry(name, os.path.normpath(os.path.join(site, path)), digest)  # noqa: PTH118


def problems(recorded: Iterable[Entry]) -> list[tuple[Entry, str]]:
    """Return each entry whose file is missing or has another hash, with a message."""
    checked = [entry for entry in recorded if not entry.path.endswith(".pyc")]
    # Plain tuples are sent to another process several times faster than named ones.
    messages = on_all_cores(_problem, [*map(tuple, checked)])
    return [(entry, message) for entry, message in zip(checked, messages, strict=True) if message]


def _problem(entry: tuple[str, ...]) -> str | None:
    project, path, recorded_digest = entry
    if not os.path.isfile(path):  # noqa: PTH113
        return f"{path} of {project} is missing"
    algorithm, _, expected = recorded_digest.partition("=")
    digest = hashlib.new(algorithm)
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(_BLOCK):
            digest.update(block)
    actual = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return None if actual == expected else f"{path} differs from the RECORD of {project}"
