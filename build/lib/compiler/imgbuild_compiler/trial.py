"""What a dry run and a worker's share have in common: a build whose files no image takes."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import Environment

SCRIPTS = Path(__file__).parents[1]


@contextmanager
def unpacked_sources(environment: Environment) -> Iterator[None]:
    """Unpack the sources. Afterwards remove all that was built, or BuildKit would keep it."""
    try:
        if subprocess.run(["bash", SCRIPTS / "unpack.sh"], env=environment).returncode:
            raise SystemExit(1)
        yield
    finally:
        folders = ["/out", "/notes", "/ccache.used"]
        if not environment.get("IMGBUILD_KEEP_SOURCES"):  # `imgbuild shell` keeps the user's edits.
            folders += [*map(str, Path("/src").glob("*")), "/deps"]
        subprocess.run(["rm", "-rf", *folders], env=environment, check=True)
