"""Git repositories whose hashes depend on their files alone."""

import os
import subprocess
import tarfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from zipfile import ZipFile

ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in {"NAME": "imgbuild", "EMAIL": "", "DATE": "2026-09-01T00:00:00Z"}.items()
    },
}


class Repository:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.submodules: dict[str, tuple[str, str]] = {}
        path.mkdir(parents=True, exist_ok=True)
        if not (path / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main", "--template=")

    def git(self, *arguments: str) -> str:
        command = ["git", "-c", "gc.auto=0", *arguments]
        return subprocess.check_output(command, cwd=self.path, env=ENVIRONMENT, text=True).strip()

    def write(self, name: str, content: bytes) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content)

    def unpack_sdist(self, sdist: Path, keep: Collection[str] = ()) -> None:
        """Write what a checkout would hold: none of the files that packaging generated."""
        with tarfile.open(sdist) as archive:
            for member in archive:
                name = member.name.partition("/")[2]
                generated = ".egg-info" in name or Path(name).name in ("PKG-INFO", "_version.py")
                wanted = name in keep or not generated
                if member.isfile() and wanted and (file := archive.extractfile(member)):
                    self.write(name, file.read())
                    (self.path / name).chmod(0o755 if member.mode & 0o100 else 0o644)

    def copy(
        self,
        wheel: ZipFile,
        folders: Mapping[str, str],
        edit: Callable[[bytes], bytes] = bytes,
    ) -> None:
        """Copy files out of a wheel, from each prefix to its new one, less compiled libraries."""
        for name in wheel.namelist():
            for old, new in folders.items():
                if name.startswith(old) and not name.endswith(("/", ".so")):
                    self.write(new + name.removeprefix(old), edit(wheel.read(name)))

    def commit(self, message: str) -> str:
        if self.submodules:
            entries = (
                f'[submodule "{path}"]\n\tpath = {path}\n\turl = {url}\n'
                for path, (url, _) in self.submodules.items()
            )
            self.write(".gitmodules", "".join(entries).encode())
        self.git("add", "--all", "--force")
        for path, (_, commit) in self.submodules.items():
            self.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        self.git("commit", "--quiet", "--message", message)
        return self.git("rev-parse", "HEAD")

    def pin(self) -> dict[str, str]:
        commit, tree = self.git("rev-parse", "HEAD", "HEAD^{tree}").split()
        return {"url": str(self.path), "commit": commit, "tree": tree}
