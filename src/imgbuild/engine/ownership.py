"""Marks temporary containers, volumes and tags with the process that made them.

After a SIGKILL, the mark tells them from those that another run is still using.
"""

import os
import socket
from pathlib import Path

from imgbuild.core.hashing import digest

OWNER_LABEL = "imgbuild.owner"
TEMPORARY_REPOSITORY = "localhost/imgbuild-temporary"


def owner_label() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def is_abandoned(name: str, labels: dict[str, str]) -> bool:
    """Return whether a container or volume was made by a run on this machine that has ended.

    The name is checked too, since a container inherits the labels of a committed image.
    """
    host, _, pid = labels[OWNER_LABEL].rpartition(":")
    return name.startswith("imgbuild-") and host == socket.gethostname() and _has_ended(pid)


def new_temporary_tag() -> str:
    """Return a tag with its owner in its name, since a tag has no labels."""
    return f"{_tag_prefix()}{os.getpid()}-{os.urandom(4).hex()}"


def is_abandoned_tag(tag: str) -> bool:
    pid = tag.removeprefix(_tag_prefix()).partition("-")[0]
    return tag.startswith(_tag_prefix()) and _has_ended(pid)


def _tag_prefix() -> str:
    return f"{TEMPORARY_REPOSITORY}:{digest(socket.gethostname())[:12]}-"


def _has_ended(pid: str) -> bool:
    return not Path("/proc", pid).exists()
