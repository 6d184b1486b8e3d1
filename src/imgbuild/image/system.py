"""What an SBOM needs to know of an image besides its lock."""

import json
import re
from collections.abc import Collection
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
    origins: dict[str, dict[str, str]]
    """For each source with `build.reuse`, whether each library is from the "wheel" or "source"."""


def system_of(engine: Engine, image: Image, reusing: Collection[str]) -> System:
    """Read an image. `reusing` are the sources that have `build.reuse`."""
    records = [f"/etc/imgbuild/reused/{name}.json" for name in reusing]
    contents = files.read(engine, image, "/etc/os-release", "/var/lib/dpkg/status", *records)
    os_release, status, *texts = ((content or b"").decode(errors="replace") for content in contents)
    release = dict(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", os_release, re.M))
    sources = {deb["Package"]: deb["Source"] for deb in installed_debs(status) if "Source" in deb}
    origins = {name: _origins(text) for name, text in zip(reusing, texts, strict=True)}
    return System(release.get("ID"), release.get("VERSION_ID"), sources, origins)


def _origins(text: str) -> dict[str, str]:
    record = json.loads(text or "{}")
    reused, compiled = record.get("reused", ()), record.get("compiled", ())
    return dict.fromkeys(reused, "wheel") | dict.fromkeys(compiled, "source")
