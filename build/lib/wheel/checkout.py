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
    """Return imgbuild's description of the source. It is empty for a source distribution."""
    file = Path("/in/source.json")
    return dict(json.loads(file.read_text())) if file.exists() else {}


def files(folder: str = ".") -> Iterator[Path]:
    """Yield the files and links below a folder, without git's own."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {".git"})
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted(names + links))


@contextmanager
def repository() -> Iterator[None]:
    """Make this folder a git repository for the block, with the pinned commit and the version."""
    description = source()
    if description["version"]:
        os.environ.update(dict.fromkeys(description["version_env"], description["version"]))
    if not description["file_list"]:
        # All sources share one environment. Another's setuptools-scm must add no file to this one.
        os.environ["SETUPTOOLS_SCM_IGNORE_VCS_ROOTS"] = str(Path.cwd())
    if not shutil.which("git"):
        if description["file_list"]:
            folder = description.get("subdir", ".")
            _FILE_LIST.write_text(json.dumps([os.path.relpath(p, folder) for p in files(folder)]))
        yield
        return
    _create_repository(description["commit"], description["version"])
    yield
    shutil.rmtree(".git")  # It holds inode numbers, so no later command may copy it.


def give_setuptools_the_file_list() -> None:
    """Where git is not installed, tell setuptools what setuptools-scm would have asked git."""
    if _FILE_LIST.exists():
        listed = json.loads(_FILE_LIST.read_text())
        egg_info: Any = importlib.import_module("setuptools.command.egg_info")
        egg_info.walk_revctrl = lambda: listed


def _create_repository(commit: str, version: str) -> None:
    date = f"{os.environ['SOURCE_DATE_EPOCH']} +0000"
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "imgbuild", f"GIT_{role}_EMAIL": "", f"GIT_{role}_DATE": date}

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], env=env, text=True).strip()

    git("init", "--quiet", "--template=")
    _write_in_git("HEAD", "ref: refs/heads/main")
    git("config", "core.compression", "0")
    git("config", "core.trustctime", "false")
    _write_in_git("info/attributes", "* -text -ident -filter -working-tree-encoding")
    git("add", "--all", "--force")
    for name, path in _absent_submodules(git):  # So that `git submodule update` skips them.
        Path(path).mkdir(parents=True)
        git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        git("config", f"submodule.{name}.update", "none")
    # The pinned commit lacks our patches. A replace ref gives its hash to a commit that has them.
    _write_in_git(f"refs/replace/{commit}", git("commit-tree", "-m", "imgbuild", git("write-tree")))
    _write_in_git("refs/heads/main", commit)
    if version:
        _write_in_git(f"refs/tags/v{version}", commit)


def _absent_submodules(git: Callable[..., str]) -> Iterator[tuple[str, str]]:
    listed = git("config", "--file=.gitmodules", "--list") if Path(".gitmodules").exists() else ""
    for name, path in re.findall(r"^submodule\.(.*)\.path=(.*?)/?$", listed, re.MULTILINE):
        if not os.path.lexists(path) and Path(path).resolve().is_relative_to(Path.cwd()):
            yield name, path


def _write_in_git(name: str, line: str) -> None:
    path = Path(".git", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{line}\n")
