"""Registry queries. Nothing is pulled, and no engine is needed."""

import json
import re
from functools import partial
from typing import Any

from imgbuild.core import process, retry
from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.engine.client import Engine
from imgbuild.engine.pull_and_push import registry_of
from imgbuild.engine.transport import last_line


def look_up(engine: Engine, reference: str, *, offline: bool) -> tuple[str, list[str]]:
    """Return an image's digest, and the platforms that it has."""
    described = _describe(engine, reference, offline=offline)
    listed = [entry.get("platform", {}) for entry in described["manifest"].get("manifests", ())]
    platforms = set(map(_platform, listed or [described["image"]]))
    digest = described["manifest"]["digest"].removeprefix("sha256:")
    return digest, sorted(platforms - {"unknown/unknown"})


def platform_digest(engine: Engine, reference: str, platform: str) -> str:
    """Return the digest of one platform's image, or the reference's own if it has no others."""
    manifest = _describe(engine, reference, offline=False)["manifest"]
    entries = manifest.get("manifests", ())
    fitting = [entry for entry in entries if _platform(entry.get("platform", {})) == platform]
    # Among several variants of one architecture, the engine chooses.
    return str((fitting[0] if len(fitting) == 1 else manifest)["digest"])


def layers(engine: Engine, reference: str, platform: str, *, offline: bool) -> tuple[str, ...]:
    """Return the diff IDs of an image for one platform."""
    described = _describe(engine, reference, offline=offline)["image"]
    for config in [described] if "rootfs" in described else described.values():
        if _platform(config) == platform:
            return tuple(layer.removeprefix("sha256:") for layer in config["rootfs"]["diff_ids"])
    raise CheckFailed(f"the registry has no {reference} for {platform}")


def labels(engine: Engine, reference: str) -> dict[str, str] | None:
    """Return the labels of an image of one platform, or None if the registry has no such image."""
    try:
        described = _describe(engine, reference, offline=False)
    except CheckFailed:
        return None
    return dict(described["image"].get("config", {}).get("Labels") or {})


def _platform(described: dict[str, Any]) -> str:
    return f"{described.get('os')}/{described.get('architecture')}"


def _describe(engine: Engine, reference: str, *, offline: bool) -> dict[str, Any]:
    if offline:
        raise MissingResource(f"offline, so the registry cannot be asked for {reference}")
    return retry.with_retries(partial(_ask_registry, engine, reference))


def _ask_registry(engine: Engine, reference: str) -> dict[str, Any]:
    arguments = ("buildx", "imagetools", "inspect", "--format={{json .}}", "--", reference)
    with engine.spawn_unwatched(*arguments) as child:
        result = process.finish(child, timeout=retry.silence_limit())
    if result.ok:
        return dict(json.loads(result.text))
    engine.require_buildx()
    cause = last_line(result.err).removeprefix("ERROR: ")
    if re.search(r"not found$|manifest unknown", cause):
        raise CheckFailed(f"the registry has no {reference}", "Correct 'base'.")
    registry = registry_of(reference)
    message = f"cannot reach the registry of {reference}: {cause}"
    if fault := retry.fault_in(result.err):
        raise registry.failure(message, fault, retry.retry_after_in(result.err))
    raise MissingResource(
        message, f"Check the name, your login for {registry.name}, and the network."
    )
