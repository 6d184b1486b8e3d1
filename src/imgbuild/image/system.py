"""An image's operating system, as vulnerability scanners need to know it."""

import re
from dataclasses import dataclass

from imgbuild.engine import files
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.image.inventory import installed_debs


@dataclass(frozen=True)
class System:
    name: str | None
    """ID of os-release, such as `ubuntu`."""
    version: str | None
    sources: dict[str, str]
    """dpkg's `Source` of each package that has one. Advisories name the source package."""


def system_of(engine: Engine, image: Image) -> System:
    contents = files.read(engine, image, "/etc/os-release", "/var/lib/dpkg/status")
    os_release, status = ((content or b"").decode(errors="replace") for content in contents)
    release = dict(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", os_release, re.M))
    sources = {deb["Package"]: deb["Source"] for deb in installed_debs(status) if "Source" in deb}
    return System(release.get("ID"), release.get("VERSION_ID"), sources)
