"""Compiles Python files to bytecode that is checked by hash and is the same every time."""

import os
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# What a process compiled earlier can change the bytes of what it compiles next, so the files are
# dealt into a fixed number of shares, whatever the number of cores.
SHARES = 8
FILES_FOR_A_SHARE = 50


def compile_files(paths: Iterable[Path], root: str = "") -> None:
    """`root` is the folder that will be `/` in the image. A file that does not parse is left."""
    sources = sorted(str(path) for path in paths if path.suffix == ".py" and not path.is_symlink())
    count = min(SHARES, 1 + len(sources) // FILES_FOR_A_SHARE)
    command = [sys.executable, "-S", "-W", "ignore", "-m", "compileall", "-qq", "-f", "-i", "-"]
    command += ["--invalidation-mode=checked-hash", *(["-s", root, "-p", "/"] if root else [])]

    def compile_share(index: int) -> None:
        share = os.fsencode("\n".join(sources[index::count]))
        if subprocess.run(command, input=share, cwd="/", check=False).returncode < 0:
            sys.exit("error: the bytecode compiler was Killed")

    if sources:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(compile_share, range(count)))
