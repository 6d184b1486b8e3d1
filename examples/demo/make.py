"""Writes the demo's workspace, with its three sources as git repositories: make.py FOLDER."""

import shutil
import sys
from pathlib import Path

from scripts.lib.repository import Repository

HERE = Path(__file__).parent
LITTER = shutil.ignore_patterns("__pycache__")


def repository(workspace: Path, name: str) -> Repository:
    shutil.copytree(HERE / "sources" / name, workspace / "remotes" / name, ignore=LITTER)
    return Repository(workspace / "remotes" / name)


def main(workspace: Path) -> None:
    shutil.rmtree(workspace / "remotes", ignore_errors=True)
    shutil.copytree(HERE / "workspace", workspace, dirs_exist_ok=True, ignore=LITTER)
    saxpy, launch, axpy = (repository(workspace, name) for name in ("saxpy", "launch", "axpy"))
    axpy.commit("Add axpy")
    axpy.git("tag", "v1")
    saxpy.submodules["third_party/launch"] = ("../launch", launch.commit("Add launch"))
    saxpy.commit("Add saxpy")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
