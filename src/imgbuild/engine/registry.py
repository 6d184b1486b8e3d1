"""Registry queries. Nothing is pulled, and no engine is needed."""

import json
import re
from typing import Any

from imgbuild.core import process
from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.engine.client import Engine, last_line


def look_up(engine: Engine, reference: str, *, offline: bool) -> tuple[str, list[str]]:
    """An image's digest, and the platforms that it has."""
    found = _describe(engine, reference, offline=offline)
    listed = [entry.get("platform", {}) for entry in found["manifest"].get("manifests", ())]
    platforms = set(map(_platform, listed or [found["image"]]))
    digest = found["manifest"]["digest"].removeprefix("sha256:")
    return digest, sorted(platforms - {"unknown/unknown"})


def platform_digest(engine: Engine, reference: str, platform: str) -> str:
    """The digest of one platform's image, which is the reference's own if it has no others."""
    manifest = _describe(engine, reference, offline=False)["manifest"]
    entries = manifest.get("manifests", ())
    fitting = [entry for entry in entries if _platform(entry.get("platform", {})) == platform]
    # Among several variants of one architecture, the engine chooses.
    return str((fitting[0] if len(fitting) == 1 else manifest)["digest"])


def layers(engine: Engine, reference: str, platform: str, *, offline: bool) -> tuple[str, ...]:
    """The diff IDs of an image for one platform."""
    described = _describe(engine, reference, offline=offline)["image"]
    for config in [described] if "rootfs" in described else described.values():
        if _platform(config) == platform:
            return tuple(layer.removeprefix("sha256:") for layer in config["rootfs"]["diff_ids"])
    raise CheckFailed(f"the registry has no {reference} for {platform}")


def _platform(described: dict[str, Any]) -> str:
    return f"{described.get('os')}/{described.get('architecture')}"


def _describe(engine: Engine, reference: str, *, offline: bool) -> dict[str, Any]:
    if offline:
        raise MissingResource(f"offline, so the registry cannot be asked for {reference}")
    command = ("buildx", "imagetools", "inspect", "--format={{json .}}", "--", reference)
    timeout = process.network_timeout()
    result = process.run([*engine.command, *command], env=engine.env, timeout=timeout)
    if not result.ok:
        engine.require_buildx()
        cause = last_line(result.err).removeprefix("ERROR: ")
        if re.search(r"not found$|manifest unknown", cause):
            raise CheckFailed(f"the registry has no {reference}", "Correct 'base'.")
        raise MissingResource(
            f"cannot reach the registry of {reference}: {cause}", "Check the network."
        )
    return dict(json.loads(result.text))
