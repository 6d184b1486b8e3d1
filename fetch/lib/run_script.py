"""Runs an overlay's script twice, in a container of the base, and reports what it changed.

Standard input is a tar with job.json, the modules that this imports, the script's folder as
script/, the release's `files` as image/, and the files that earlier patches changed as files/.
Standard output is a tar with result.json and the changed files as files/. A job with `read` runs
nothing, and describes those paths as they are. One with `rehearse` runs the script once, to see
which files it reads.
"""

import hashlib
import importlib
import io
import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

WORK = Path("/.imgbuild-script")  # Not in /tmp, which a script may clear.
NOT_THE_IMAGE = {"/dev", "/proc", "/sys", str(WORK)}
TEMPORARY = ("/tmp/", "/var/tmp/")
# What tools note for themselves as they run. It holds the time, and nothing depends on it.
BY_PRODUCT = re.compile(
    r"/var/log/(alternatives\.log|apt/.*|btmp|dpkg\.log|faillog|fontconfig\.log|lastlog|wtmp)"
    r"|/var/cache/(apt/[^/]*\.bin|debconf/.*-old|ldconfig(/.*)?|man/.*)"
    r"|/run/(adduser|lock/.*)"
    r"|.*/\.cache/.*\.(lock|log)"
    r"|.*/\.git/(index|logs(/.*)?|objects/.*|\w+_HEAD)"
)
# Importing a package makes such folders, and makes them again wherever they are missing.
MADE_ON_IMPORT = re.compile(rf"(/root|{re.escape(os.getenv('HOME', ''))})/\..*|.*/\.cache(/.*)?")
PLAIN_FOLDER = (stat.S_IFDIR | 0o755, 0, 0, "")
SHOWN_BYTES = 8000

Stamps = dict[str, tuple[Any, ...]]


def receive() -> dict[str, Any]:
    """Unpack standard input into the work folder, and return the job."""
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
        for member in archive:
            path = WORK / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif content := archive.extractfile(member):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(member.mode)
    job: dict[str, Any] = json.loads((WORK / "job.json").read_text())
    return job


def replay(earlier: dict[str, Any], modes: Any) -> None:
    """Change this container's files as the layers of the earlier patches will."""
    received = {name: Path(f"{WORK}/files{name}") for name in earlier["files"]}
    wanted = {
        name: modes.usual(Path(name), file.lstat().st_mode) for name, file in received.items()
    }
    for name in earlier["deleted_folders"]:
        shutil.rmtree(name, ignore_errors=True)
    for path in map(Path, earlier["deleted"]):
        if modes.status(path):
            path.unlink()
    modes.make_folders(earlier["folders"])
    for name, file in received.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).unlink(missing_ok=True)
        shutil.copyfile(file, name, follow_symlinks=False)
    for name, mode in (wanted | earlier["modes"]).items():
        if modes.status(Path(name)):
            modes.give(Path(name), mode)


def place_inputs(names: list[str]) -> dict[str, str]:
    """Put the release's `files` where the image will have them. Return each input's real path."""
    paths = {name: f"{WORK}/{name}" for name in names}
    for name in (name for name in names if name.startswith("image/")):
        path = Path(name.removeprefix("image"))
        with suppress(OSError):  # Something is in the way, which a script has yet to remove.
            path.parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(path):  # A script may want the base's own version.
                paths[name] = str(shutil.copy(WORK / name, path.parent.resolve() / path.name))
    return paths


def lending(job: dict[str, Any]) -> Any:
    return importlib.import_module("lending").lending(
        job["lent"], WORK / "script", Path(job["folder"])
    )


@contextmanager
def noting_reads(inputs: dict[str, str], result: dict[str, Any]) -> Iterator[None]:
    """Put the names of the inputs that are read during the block into the result."""
    with importlib.import_module("watching").watching(inputs.values()) as opened:
        yield
    result["read"] = [name for name, path in inputs.items() if path in opened]


def extended_attributes(name: str) -> str:
    """Return the names of a file's attributes, less the label that SELinux gives every file."""
    with suppress(OSError):
        return " ".join(sorted({*os.listxattr(name, follow_symlinks=False)} - {"security.selinux"}))
    return ""


def stamps(folder: str = "/") -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Yield each path with a stamp. Any change to a file or link changes its inode or ctime."""
    with os.scandir(folder) as entries:
        for entry in entries:
            path, status = entry.path, entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                if entry.name != "__pycache__" and path not in NOT_THE_IMAGE:
                    owner = status.st_uid, status.st_gid
                    yield path, (status.st_mode, *owner, extended_attributes(path))
                    yield from stamps(path)
            elif not stat.S_ISSOCK(status.st_mode):
                yield path, (status.st_mode, status.st_ino, status.st_ctime_ns)


def touched(before: Stamps, after: Stamps, start: Stamps) -> Iterator[str]:
    """Yield the paths that a run wrote or deleted. `start` is from before the first run."""
    for path in sorted({path for path, _ in before.items() ^ after.items()}):
        if path not in start and (
            path.startswith(TEMPORARY)
            or (after.get(path) == PLAIN_FOLDER and MADE_ON_IMPORT.fullmatch(path))
        ):
            continue
        parent = path.rpartition("/")[0]
        if path in after:
            if not BY_PRODUCT.fullmatch(path):
                yield path
        elif not parent or (parent in after and stat.S_ISDIR(after[parent][0])):
            yield path  # A deleted folder stands for all that was in it.


def run(job: dict[str, Any]) -> dict[str, Any]:
    log = WORK / "output"
    startup_log = WORK / "startup.log"
    startup_log.write_text("")
    env = dict(os.environ)
    for name, value in job["env"].items():  # Its own name stands for its value in the base.
        env[name] = env.get(name, "").join(re.split(rf"\${name}\b|\$\{{{name}\}}", value))
    with log.open("wb") as out:
        try:
            options = {"cwd": job["folder"], "timeout": job["timeout"], "stdin": subprocess.DEVNULL}
            code = subprocess.call(job["command"], env=env, stdout=out, stderr=out, **options)
        except subprocess.TimeoutExpired:
            code = None
    output = log.read_bytes()[-SHOWN_BYTES:].decode(errors="replace")
    return {"code": code, "output": output, "failures": startup_log.read_text()}


def describe(name: str, modes: Any) -> list[Any] | None:
    """Return the fields of imgbuild's `Node` for a path, or None if it does not exist."""
    path = Path(name)
    if not (status := modes.status(path)):
        return None
    digest = hashlib.sha256()
    if path.is_symlink():
        digest.update(os.fsencode(os.readlink(path)))  # noqa: PTH115
    elif path.is_file():
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    owner = f"{status.st_uid}:{status.st_gid}"
    return [status.st_mode, owner, digest.hexdigest(), extended_attributes(name)]


def read(job: dict[str, Any], modes: Any) -> dict[str, Any]:
    """Return each path's `st_mode` in the base, its default mode, and what the script saw."""
    result = {}
    for name, new in job["read"].items():
        old = modes.status(Path(name))
        result[name] = [old.st_mode if old else 0, modes.usual(Path(name), new)]
    replay(job["earlier"], modes)
    return {name: [*fields, describe(name, modes)] for name, fields in result.items()}


def rehearse(job: dict[str, Any], modes: Any) -> dict[str, Any]:
    """Run the script once, only to see which of the files that it is offered it reads."""
    replay(job["earlier"], modes)
    inputs = place_inputs(job["inputs"])
    result: dict[str, Any] = {}
    with lending(job) as copies, noting_reads(inputs | {path: path for path in copies}, result):
        run(job)
    return result | {"lent": [name for path, name in copies.items() if path in result["read"]]}


def run_twice(job: dict[str, Any], modes: Any, archive: tarfile.TarFile) -> dict[str, Any]:
    replay(job["earlier"], modes)
    inputs = place_inputs(job["inputs"])
    placed = (path for path in inputs.values() if not path.startswith(f"{WORK}/"))
    image_files = {path: describe(path, modes) for path in placed}
    start = dict(stamps())
    result: dict[str, Any] = {}
    with noting_reads(inputs, result):
        with lending(job):
            result["first"] = run(job)
        between = dict(stamps())
        written = (name for name in touched(start, between, start) if name not in image_files)
        after_first_run = {name: describe(name, modes) for name in written}
    result["disturbed"] = [
        path for path, node in image_files.items() if describe(path, modes) not in (node, None)
    ]
    for name, node in after_first_run.items():
        if node and (stat.S_ISREG(node[0]) or stat.S_ISLNK(node[0])):
            archive.inodes.clear()  # type: ignore[attr-defined] # No hard links.
            archive.add(name, f"files{name}")
    if after_first_run and result["first"]["code"] == 0:
        with lending(job):
            result["second"] = run(job)
        again = (n for n in touched(between, dict(stamps()), start) if n not in image_files)
        result["again"] = [
            name for name in again if describe(name, modes) != after_first_run.get(name)
        ]
    return result | {"touched": after_first_run}


def main() -> None:
    job = receive()
    sys.path.insert(0, str(WORK))
    modes = importlib.import_module("modes")
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
        if "read" in job:
            result = read(job, modes)
        else:
            result = rehearse(job, modes) if "rehearse" in job else run_twice(job, modes, archive)
        content = json.dumps(result).encode()
        member = tarfile.TarInfo("result.json")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    main()
