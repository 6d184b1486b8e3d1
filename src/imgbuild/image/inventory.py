"""The contents of any image, read in one pass over its files."""

import hashlib
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from packaging.utils import canonicalize_name

from imgbuild.core import events
from imgbuild.cuda.arch import Arch
from imgbuild.engine.client import Engine
from imgbuild.engine.files import walk
from imgbuild.engine.image import Image
from imgbuild.image.audit import Entry, audit_stream

JIT_TOOLS = ("nvcc", "ptxas", "gcc", "g++", "ninja", "Python.h", "nvrtc.h", "libnvrtc.so")
_PROJECT = re.compile(r"-packages/([^/]+?)-([^/-]+)\.dist-info/METADATA$")
_TORCH_SETTING = re.compile(r"""^(__version__|cuda|hip)\b.*= *['"](.+)['"]""", re.MULTILINE)
_MAX_TEXT = 32 << 20


@dataclass
class Inventory:
    packages: dict[str, str] = field(default_factory=dict)
    """The version of each `python NAME` and `apt NAME`."""
    torch: str | None = None
    jit: dict[str, list[str]] = field(default_factory=lambda: {tool: [] for tool in JIT_TOOLS})
    cuda: list[Entry] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)


def take_inventory(
    engine: Engine, image: Image, *, gpu: Arch | None = None, files: bool = False
) -> Inventory:
    """Return an image's contents. `gpu` audits its libraries, and `files` hashes every file."""
    inventory = Inventory()
    with events.step(f"read {next(iter(image.tags), image.short_id)}"):
        for member, content in walk(engine, image):
            path = f"/{member.name}"
            leaf = path.rpartition("/")[2]
            if leaf in JIT_TOOLS and not member.isdir() and "/share/" not in path:
                inventory.jit[leaf].append(path)
            if project := _PROJECT.search(path):
                inventory.packages[f"python {canonicalize_name(project[1])}"] = project[2]
            text = b""
            if content and path.endswith("/torch/version.py"):
                text = content.read(_MAX_TEXT)
                inventory.torch = _torch_flavour(text.decode(errors="replace"))
            elif content and path == "/var/lib/dpkg/status":
                text = content.read(_MAX_TEXT)
                debs = installed_debs(text.decode(errors="replace"))
                for deb in debs:
                    inventory.packages[f"apt {deb['Package']}"] = deb.get("Version", "")
            elif content and gpu:
                inventory.cuda += audit_stream(path, content, gpu)
            if files and member.islnk():
                inventory.files[path] = inventory.files.get(f"/{member.linkname}", "")
            elif files:
                inventory.files[path] = describe(member, content, text)
    return inventory


def describe(member: tarfile.TarInfo, content: IO[bytes] | None, start: bytes = b"") -> str:
    """Return a file's hash, mode and owner. `start` is the content that was read already."""
    digest = hashlib.sha256(start)
    while content and (block := content.read(1 << 20)):
        digest.update(block)
    other = f"-> {member.linkname}" if member.linkname else "folder"
    what = digest.hexdigest()[:12] if content else other
    return f"{what} {member.mode:o} {member.uid}:{member.gid}"


def _torch_flavour(version_file: str) -> str:
    values = dict(_TORCH_SETTING.findall(version_file))
    other = "ROCm" if "hip" in values else "CPU only"
    flavour = f"CUDA {values['cuda']}" if "cuda" in values else other
    return f"{values.get('__version__', 'unknown')}, {flavour}"


def installed_debs(status_file: str) -> Iterator[dict[str, str]]:
    """Yield the one-line fields of each package that dpkg has installed."""
    for paragraph in status_file.split("\n\n"):
        fields = dict(re.findall(r"^([\w-]+): (.*)", paragraph, re.MULTILINE))
        if "Package" in fields and fields.get("Status", "").endswith(" installed"):
            yield fields
