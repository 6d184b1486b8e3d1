"""Other projects' real files, downloaded by hash when a test first needs them."""

import fcntl
import functools
import re
import subprocess
import sys
import tarfile
from fnmatch import fnmatch
from pathlib import Path

from support.engines import CACHE, OUTSIDE
from support.workspace import PROJECT

FOLDER = CACHE / "downloads"
LIST = Path(__file__).with_name("downloads.txt")


@functools.cache
def download(pattern):
    [row] = (row for row in LIST.read_text().splitlines() if fnmatch(row.split()[2], pattern))
    sha256, _, name = row.split()
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / f"{sha256}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (FOLDER / sha256 / name).exists():
            command = [sys.executable, PROJECT / "fetch/lib/download.py", "/dev/stdin", FOLDER]
            subprocess.run(command, input=row, text=True, env=OUTSIDE, check=True)
    return FOLDER / sha256 / name


@functools.cache
def files_of(sdist, pattern):
    """The text of those files of a source distribution whose paths match a pattern."""
    with tarfile.open(download(f"{sdist}.tar.gz")) as archive:
        named = ((member.name.partition("/")[2], member) for member in archive if member.isfile())
        return {
            name: archive.extractfile(m).read().decode()
            for name, m in named
            if re.fullmatch(pattern, name)
        }
