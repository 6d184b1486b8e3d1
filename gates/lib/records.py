"""Checks installed files against their project's RECORD.

An image has tens of thousands, so paths are strings here: pathlib would take seconds.
"""

import base64
import csv
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import Distribution
from typing import NamedTuple

from gates.lib.reuse import checks

_BATCH = 32
_MOST_THREADS = 8


class Entry(NamedTuple):
    project: str
    path: str
    digest: str


def entries(name: str, project: Distribution) -> Iterator[Entry]:
    """Each file that a project's RECORD gives a hash for."""
    site = str(project.locate_file(""))
    lines = (project.read_text("RECORD") or "").splitlines()
    for path, digest, *_ in filter(None, csv.reader(lines)):
        if digest:
            yield Entry(name, os.path.normpath(os.path.join(site, path)), digest)  # noqa: PTH118


def problems(recorded: Iterable[Entry]) -> list[tuple[Entry, str]]:
    waiting = list(_unchecked(entry for entry in recorded if not entry.path.endswith(".pyc")))
    batches = (waiting[start : start + _BATCH] for start in range(0, len(waiting), _BATCH))
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)) + 1, _MOST_THREADS)) as pool:
        return [problem for found in pool.map(_problems_in, batches) for problem in found]


def _unchecked(recorded: Iterable[Entry]) -> Iterator[Entry]:
    """The files that a project has in one layer are one check."""
    groups = defaultdict(list)
    for entry in recorded:
        if origin := checks.origin(entry.path):
            groups[entry.project, origin.layers].append((entry, origin.path))
        else:
            yield entry
    for (_, layers), files in groups.items():
        facts = "\0".join(f"{entry.digest} {real}" for entry, real in files)
        if not checks.has_passed([layers, facts], len(files)):
            yield from (entry for entry, _ in files)


def _problems_in(batch: list[Entry]) -> list[tuple[Entry, str]]:
    return [(entry, problem) for entry in batch if (problem := _problem(entry))]


def _problem(entry: Entry) -> str | None:
    if not os.path.isfile(entry.path):  # noqa: PTH113
        return f"{entry.path} of {entry.project} is missing"
    algorithm, _, expected = entry.digest.partition("=")
    digest = hashlib.new(algorithm)
    with open(entry.path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(1 << 18):
            digest.update(block)
    found = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return None if found == expected else f"{entry.path} differs from the RECORD of {entry.project}"
