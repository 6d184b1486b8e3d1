"""A node: an engine named by a Docker context, a URL or an ssh host."""

import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from imgbuild import process
from imgbuild.engine.client import Engine, last_line
from imgbuild.errors import BadInput, MissingResource

AT_ONCE = 16  # Nodes to talk to in parallel.


def node(name: str) -> Engine:
    if not re.fullmatch(r"\w\S*", name):
        raise BadInput(f"{name!r} is no Docker context, URL or ssh host")
    is_context = "://" not in name and _endpoint_of_context(name)
    return Engine(name if is_context or "://" in name else f"ssh://{name}")


def free_disk(engine: Engine) -> int | None:
    """The room in a node's Docker folder, or None where there is no way to ask."""
    host, folder = str(engine.host), str(engine.info["DockerRootDir"])
    url = urlsplit(host if "://" in host else _endpoint_of_context(host))
    if url.scheme == "unix" and Path(folder).exists():
        return shutil.disk_usage(folder).free
    if url.scheme != "ssh":
        return None
    command = ["ssh", "-oBatchMode=yes"]
    command += ["-l", url.username] if url.username else []
    command += ["-p", str(url.port)] if url.port else []
    command += ["--", str(url.hostname), f"df -Pk {shlex.quote(folder)}"]
    result = process.run(command, timeout=process.network_timeout(), detached=True)
    found = re.search(r"(\d+) +\d+% ", result.text)
    return int(found[1]) * 1024 if found else None


def _endpoint_of_context(name: str) -> str:
    """Nothing, if there is no such context."""
    command = ["docker", "context", "inspect", "--format={{.Endpoints.docker.Host}}", "--", name]
    result = process.run(command)
    if not result.ok and not re.search("not found|does not exist|is invalid", result.err):
        raise MissingResource(f"cannot read the Docker context {name}: {last_line(result.err)}")
    return result.text
