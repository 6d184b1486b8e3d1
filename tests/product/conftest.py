import shutil
import subprocess
from functools import cache

import pytest

from support.installed import install
from support.workspace import PROJECT

RELEASED = {
    "first": "c165707f5e04ea4c6615b4e562b1bc81f639592b",
    "second": "339ad9782ed1220db9e3f0463bf7f6f43fe28059",
}


@pytest.fixture(scope="session")
def earlier_release(tmp_path_factory):
    """Installs a released commit, and returns its files and a function that runs it."""

    @cache
    def installed(name):
        folder = tmp_path_factory.mktemp(name)
        archive = folder / "source.tar"
        command = ["git", "archive", f"--output={archive}", RELEASED[name]]
        subprocess.run(command, cwd=PROJECT, check=True)
        shutil.unpack_archive(archive, folder / "source")
        return folder / "source", install(folder / "source", folder / "venv")

    return installed
