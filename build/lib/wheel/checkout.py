"""Makes the unpacked tree in this folder look like the git checkout that its build expects."""

import functools
import importlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_FILE_LIST = Path("/tmp/imgbuild-file-list.json")


@functools.cache
def source() -> dict[str, Any]:
    """The description of the source from imgbuild. Empty for a source distribution."""
    file = Path("/in/source.json")
    return dict(json.loads(file.read_text())) if file.exists() else {}


def files(folder: str = ".") -> Iterator[Path]:
    """The files and links below a folder, without git's own."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {".git"})
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted(names + links))


@contextmanager
def repository() -> Iterator[None]:
    """For the time of the block, git lists the tree's files and names its commit and version."""
    given = source()
    if given["version"]:
        os.environ.update(dict.fromkeys(given["version_env"], given["version"]))
    if not given["file_list"]:
        # All sources share one environment. Another's setuptools-scm must add no file to this one.
        os.environ["SETUPTOOLS_SCM_IGNORE_VCS_ROOTS"] = str(Path.cwd())
    if not shutil.which("git"):
        if given["file_list"]:
            folder = given.get("subdir", ".")
            _FILE_LIST.write_text(json.dumps([os.path.relpath(p, folder) for p in files(folder)]))
        yield
        return
    _commit(given["commit"], given["version"])
    yield
    shutil.rmtree(".git")  # It holds inode numbers, so no later command may copy it.


def give_file_list() -> None:
    """Where git is not installed, tell setuptools what setuptools-scm would have asked git."""
    if _FILE_LIST.exists():
        listed = json.loads(_FILE_LIST.read_text())
        egg_info: Any = importlib.import_module("setuptools.command.egg_info")
        egg_info.walk_revctrl = lambda: listed


def _commit(commit: str, version: str) -> None:
    date = f"{os.environ['SOURCE_DATE_EPOCH']} +0000"
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "imgbuild", f"GIT_{role}_EMAIL": "", f"GIT_{role}_DATE": date}

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], env=env, text=True).strip()

    git("init", "--quiet", "--template=")
    _write("HEAD", "ref: refs/heads/main")
    git("config", "core.compression", "0")
    git("config", "core.trustctime", "false")
    _write("info/attributes", "* -text -ident -filter -working-tree-encoding")
    git("add", "--all", "--force")
    for name, path in _absent_submodules(git):  # So that `git submodule update` skips them.
        Path(path).mkdir(parents=True)
        git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        git("config", f"submodule.{name}.update", "none")
    # The pinned commit lacks our patches, so it is the name of a commit that has them.
    _write(f"refs/replace/{commit}", git("commit-tree", "-m", "imgbuild", git("write-tree")))
    _write("refs/heads/main", commit)
    if version:
        _write(f"refs/tags/v{version}", commit)


def _absent_submodules(git: Callable[..., str]) -> Iterator[tuple[str, str]]:
    listed = git("config", "--file=.gitmodules", "--list") if Path(".gitmodules").exists() else ""
    for name, path in re.findall(r"^submodule\.(.*)\.path=(.*?)/?$", listed, re.MULTILINE):
        if not os.path.lexists(path) and Path(path).resolve().is_relative_to(Path.cwd()):
            yield name, path


def _write(name: str, line: str) -> None:
    path = Path(".git", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{line}\n")
