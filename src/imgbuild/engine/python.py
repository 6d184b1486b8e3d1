"""Runs a Python script in a container, and separates its output from the base's own.

A base's `sitecustomize` or `.pth` file may print at start or at exit. `-S` would silence them, but
the scripts need the packages that they add.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from imgbuild.core import process
from imgbuild.engine.client import Engine

_START = b"imgbuild: the script's output starts here\n"
# The script alone keeps the real standard output. What prints after it is discarded.
_WRAPPER = f"""
import os, sys
sys.stdout.flush()
sys.stdout = open(os.dup(1), "w", encoding="utf-8")
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
sys.stdout.buffer.write({_START!r})
try:
    exec(compile(sys.argv.pop(1), "<string>", "exec"), {{"__name__": "__main__"}})
finally:
    sys.stdout.close()
    sys.stdout = sys.__stdout__
"""


@contextmanager
def python_output(
    engine: Engine,
    image: str,
    command: Sequence[str],
    options: Sequence[str] = ("--network=none",),
    *,
    feed: bytes = b"",
    folder: os.PathLike[str] | None = None,
) -> Iterator[tuple[process.Result, IO[bytes]]]:
    """Run `PYTHON [OPTION...] -c SCRIPT [ARGUMENT...]`. Yield its result and the script's output.

    The output is kept in a temporary file in `folder`, since it may be large.
    """
    script = command.index("-c") + 1
    wrapped = [*command[:script], _WRAPPER, *command[script:]]
    with tempfile.TemporaryFile(dir=folder) as output:
        result = engine.run(image, wrapped, options, feed=feed, stdout=output)
        engine.raise_if_not_started(result)
        output.seek(0)
        for line in output:
            if line.endswith(_START):
                break
        yield result, output
