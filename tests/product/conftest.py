import shutil
import subprocess

import pytest

from support.installed import install
from support.workspace import PROJECT

FIRST_RELEASE = "c165707f5e04ea4c6615b4e562b1bc81f639592b"


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """Its files, and a function that runs it."""
    folder = tmp_path_factory.mktemp("first")
    archive = folder / "first.tar"
    subprocess.run(
        ["git", "archive", f"--output={archive}", FIRST_RELEASE], cwd=PROJECT, check=True
    )
    shutil.unpack_archive(archive, folder / "source")
    return folder / "source", install(folder / "source", folder / "venv")
