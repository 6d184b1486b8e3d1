"""Compiles Python files to bytecode that is checked by hash and is the same every time.

What a process compiled earlier can change the bytes of what it compiles next, so each file gets a
process of its own. Its bytecode then depends on nothing but itself, and can be cached.
"""

import hashlib
import importlib.util
import os
import py_compile
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CACHE = Path("/bytecode")  # Only some stages mount this cache.
_PYTHON = (sys.executable, "-S", "-B", "-W", "ignore")
_BATCH = 128


def compile_files(paths: Iterable[Path], root: str = "") -> None:
    """Compile each file that parses. `root` is the folder that will be `/` in the image."""
    sources = _sources(paths)
    count = min(len(os.sched_getaffinity(0)), len(sources))

    def compile_batch(index: int) -> None:
        command = [*_PYTHON, __file__, root]
        subprocess.run(command, input=b"\0".join(sources[index::count]), cwd="/", check=True)

    with ThreadPoolExecutor(count or 1) as pool:
        list(pool.map(compile_batch, range(count)))


def compile_in_batches(paths: Iterable[Path]) -> None:
    """Compile the toolchain's files, many to a process, which is three times cheaper.

    A file's bytecode is then repeatable only if the whole list of files is the same.
    """
    sources = sorted(_sources(paths))

    def compile_batch(start: int) -> None:
        command = [*_PYTHON, "-m", "compileall", "-qq", "--invalidation-mode=checked-hash"]
        batch = map(os.fsdecode, sources[start : start + _BATCH])
        subprocess.run([*command, *batch], cwd="/", check=False)  # A file may not parse.

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(compile_batch, range(0, len(sources), _BATCH)))


def _sources(paths: Iterable[Path]) -> list[bytes]:
    return [
        os.fsencode(path)
        for path in paths
        if path.suffix == ".py" and path.is_file() and not path.is_symlink()
    ]


def _compile(source: str, name: str) -> None:
    """Compile one file in a new process, or copy it from the cache. `name` is its final path."""
    target = Path(importlib.util.cache_from_source(source))
    key = hashlib.sha256(os.fsencode(f"{sys.version}\0{name}\0") + Path(source).read_bytes())
    cached = CACHE / key.hexdigest()
    if cached.exists():
        target.parent.mkdir(exist_ok=True)
        target.write_bytes(cached.read_bytes())
        return
    if not (child := os.fork()):
        checked = py_compile.PycInvalidationMode.CHECKED_HASH
        py_compile.compile(source, dfile=name, quiet=2, invalidation_mode=checked)
        os._exit(0)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        sys.exit(f"error: compiling {name} exited with status {status}")
    if CACHE.is_dir() and target.exists():
        partial = CACHE / os.urandom(8).hex()
        partial.write_bytes(target.read_bytes())
        partial.replace(cached)


if __name__ == "__main__":
    for file in os.fsdecode(sys.stdin.buffer.read()).split("\0"):
        _compile(file, file.removeprefix(sys.argv[1]))
