"""Other projects' real files, downloaded by hash when a test first needs them."""

import fcntl
import functools
import re
import subprocess
import sys
import tarfile
from pathlib import Path

from support.engines import OUTSIDE
from support.workspace import PROJECT

_CACHE = OUTSIDE.get("XDG_CACHE_HOME") or Path.home() / ".cache"
FOLDER = Path(OUTSIDE.get("IMGBUILD_DEV_CACHE") or f"{_CACHE}/imgbuild-dev", "downloads")
LIST = Path(__file__).with_name("downloads.txt")


@functools.cache
def download(pattern):
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [
            sys.executable,
            PROJECT / "fetch/download.py",
            LIST,
            FOLDER,
        ]
        subprocess.run(command, env=OUTSIDE, check=True)
    return next(FOLDER.glob(f"*/{pattern}"))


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
