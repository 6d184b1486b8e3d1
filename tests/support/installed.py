"""imgbuild as a user installs it."""

import os
import subprocess

import uv

from support import engines
from support.workspace import Ran


def install(source, folder, python="python3"):
    """imgbuild in an environment of its own, and a function that runs it."""
    for command in (
        ["venv", "--no-project", f"--python={python}", folder],
        ["pip", "install", "--link-mode=copy", f"--python={folder}", source],
    ):
        subprocess.run(
            [uv.find_uv_bin(), "--quiet", "--no-python-downloads", *command],
            env=engines.OUTSIDE,
            check=True,
        )

    def run(*arguments, cwd, code=0, before=(), env=None, **options):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | (
            env or {}
        )
        command = [*before, folder / "bin/imgbuild", *arguments]
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, **options)
        ran = Ran(done.returncode, done.stdout, done.stderr)
        assert ran.code == code, ran
        return ran

    return run
