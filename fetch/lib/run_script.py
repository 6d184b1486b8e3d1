"""Runs an overlay's script twice, in a container of the base, and says what it changed.

Standard input is a tar with job.json, the script's folder as script/, and the files that earlier
patches changed as files/. Standard output is a tar with result.json and the changed files as
files/. A job with `read` runs nothing, and gives those files as they are.
"""

import hashlib
import io
import json
import os
import shutil
import stat
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

WORK = Path("/tmp/imgbuild-script")
NOT_THE_IMAGE = {"/dev", "/proc", "/run", "/sys", "/tmp", "/var/cache", "/var/log", "/var/tmp"}
CACHES = {"__pycache__", ".cache", ".git"}
SHOWN_BYTES = 8000


def receive() -> dict[str, Any]:
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
        for member in archive:
            kind, _, name = member.name.partition("/")
            path = Path("/", name) if kind == "files" else WORK / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif content := archive.extractfile(member):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(member.mode)
    job: dict[str, Any] = json.loads((WORK / "job.json").read_text())
    for name in job["deleted"]:
        Path(name).unlink(missing_ok=True)
    return job


def stamps(folder: str = "/") -> Iterator[tuple[str, tuple[int, int]]]:
    """Any change to a file or link changes its inode or its ctime."""
    with os.scandir(folder) as entries:
        for entry in entries:
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                if entry.name not in CACHES and entry.path not in NOT_THE_IMAGE:
                    yield from stamps(entry.path)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                yield entry.path, (status.st_ino, status.st_ctime_ns)


def run(job: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """How it ended, and the paths that it wrote to or deleted."""
    before = dict(stamps())
    log = WORK / "output"
    noted = WORK / "startup.log"
    noted.write_text("")
    env = {**os.environ, **job["env"]}
    with log.open("wb") as out:
        try:
            options = {"cwd": job["folder"], "timeout": job["timeout"], "stdin": subprocess.DEVNULL}
            code = subprocess.call(job["command"], env=env, stdout=out, stderr=out, **options)
        except subprocess.TimeoutExpired:
            code = None
    output = log.read_bytes()[-SHOWN_BYTES:].decode(errors="replace")
    touched = sorted({path for path, _ in before.items() ^ dict(stamps()).items()})
    return {"code": code, "output": output, "failures": noted.read_text()}, touched


def fingerprint(name: str) -> str | None:
    path = Path(name)
    if path.is_symlink():
        return f"-> {path.readlink()}"
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def main() -> None:
    job = receive()
    result: dict[str, Any] = {}
    touched = job.get("read")
    if touched is None:
        result["first"], touched = run(job)
    once = {name: fingerprint(name) for name in touched}
    result["deleted"] = [name for name in touched if not once[name]]
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
        for name in filter(once.get, touched):
            archive.inodes.clear()  # type: ignore[attr-defined] # No hard links.
            archive.add(name, f"files{name}")
        if touched and "first" in result and result["first"]["code"] == 0:
            result["second"], again = run(job)
            result["again"] = [name for name in again if fingerprint(name) != once.get(name)]
        content = json.dumps(result).encode()
        member = tarfile.TarInfo("result.json")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    main()
