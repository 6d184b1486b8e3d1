"""The image's entry point and command can start. Neither is run."""

import subprocess
from pathlib import Path

from gates.lib.probe import Failed, Image

_SCRIPT = Path(__file__).with_name("lib") / "entrypoint.sh"


def check(image: Image) -> str:
    command = ["/bin/bash", "-p", str(_SCRIPT), image.workdir, *image.command]
    done = subprocess.run(command, stdout=subprocess.PIPE, errors="replace", check=False)
    if done.returncode:
        raise Failed(done.stdout.strip() or f"the check exited with status {done.returncode}")
    return done.stdout.strip()
