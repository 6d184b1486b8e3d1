"""An image's operating system, as vulnerability scanners need to know it."""

import re
from dataclasses import dataclass

from imgbuild.engine import files
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.image.inventory import installed_debs
from imgbuild.store.records import Memo
from imgbuild.store.store import Store


@dataclass(frozen=True)
class System:
    name: str | None
    """ID of os-release, such as `ubuntu`."""
    version: str | None
    sources: dict[str, str]
    """dpkg's `Source` of each package that has one. Advisories name the source package."""


_SYSTEMS = Memo("system", System)


def system_of(engine: Engine, image: Image, store: Store) -> System:
    def read() -> System:
        contents = files.read(engine, image, "/etc/os-release", "/var/lib/dpkg/status")
        os_release, status = ((content or b"").decode(errors="replace") for content in contents)
        release = dict(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", os_release, re.M))
        debs = installed_debs(status)
        sources = {deb["Package"]: deb["Source"] for deb in debs if "Source" in deb}
        return System(release.get("ID"), release.get("VERSION_ID"), sources)

    return store.memo(_SYSTEMS, image.identity, read)
