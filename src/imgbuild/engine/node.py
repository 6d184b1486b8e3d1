"""A node: an engine named by a Docker context, a URL or an ssh host."""

import re
import shlex
import shutil
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from imgbuild.core import process, retry
from imgbuild.core.errors import BadInput, MissingResource
from imgbuild.engine.client import Engine
from imgbuild.engine.transport import last_line
from imgbuild.recipe.groups import HERE as HERE

AT_ONCE = 16  # Nodes to talk to in parallel.


def node(name: str, contexts: Callable[[], list[str]] | None = None) -> Engine:
    if name == HERE:
        return Engine()
    if not re.fullmatch(r"\w\S*", name):
        raise BadInput(f"{name!r} is not a Docker context, URL or ssh host")
    return Engine(name if "://" in name or name in (contexts or _contexts)() else f"ssh://{name}")


def nodes(names: Iterable[str]) -> dict[str, Engine]:
    contexts = cache(_contexts)
    return {name: node(name, contexts) for name in dict.fromkeys(names)}


def host_of(engine: Engine) -> str:
    """Return the host at which this machine reaches a server on an engine's own network."""
    host = urlsplit(engine.endpoint.url if engine.endpoint else "").hostname or "127.0.0.1"
    return f"[{host}]" if ":" in host else host


def free_disk(engine: Engine) -> int | None:
    """Return the free space in a node's Docker folder, or None if it cannot be measured."""
    folder = str(engine.info["DockerRootDir"])
    url = urlsplit(engine.endpoint.url if engine.endpoint else "")
    if url.scheme == "unix" and Path(folder).exists():
        return shutil.disk_usage(folder).free
    if url.scheme != "ssh":
        return None
    command = ["ssh", "-oBatchMode=yes"]
    command += ["-l", url.username] if url.username else []
    command += ["-p", str(url.port)] if url.port else []
    command += ["--", str(url.hostname), f"df -Pk {shlex.quote(folder)}"]
    result = process.run(command, timeout=retry.silence_limit(), detached=True)
    available = re.search(r"(\d+) +\d+% ", result.text)
    return int(available[1]) * 1024 if available else None


def _contexts() -> list[str]:
    result = process.run(["docker", "context", "ls", "--quiet"])
    if not result.ok:
        raise MissingResource(f"cannot list the Docker contexts: {last_line(result.err)}")
    return result.text.split()
