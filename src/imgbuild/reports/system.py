"""An image's operating system, as vulnerability scanners need to know it."""

import re
from dataclasses import asdict, dataclass
from typing import Any

from imgbuild.engine import files
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.reports.inventory import installed_debs
from imgbuild.store.files import Store


@dataclass(frozen=True)
class System:
    name: str | None
    """ID of os-release, such as `ubuntu`."""
    version: str | None
    sources: dict[str, str]
    """dpkg's `Source` of each package that has one. Advisories name the source package."""


def system_of(engine: Engine, image: Image, store: Store) -> System:
    def text(path: str) -> str:
        return (files.read(engine, image, path) or b"").decode(errors="replace")

    def read() -> dict[str, Any]:
        release = dict(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", text("/etc/os-release"), re.M))
        debs = installed_debs(text("/var/lib/dpkg/status"))
        sources = {deb["Package"]: deb["Source"] for deb in debs if "Source" in deb}
        return asdict(System(release.get("ID"), release.get("VERSION_ID"), sources))

    return System(**store.memo("system", image.identity, read))
