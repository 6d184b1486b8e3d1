"""Questions to a registry. Nothing is pulled, and no engine is needed."""

import json
import re
from typing import Any

from imgbuild import process
from imgbuild.engine.client import Engine, last_line
from imgbuild.errors import CheckFailed, MissingResource


def look_up(engine: Engine, reference: str, *, offline: bool) -> tuple[str, list[str]]:
    """An image's digest, and the platforms that it has."""
    if offline:
        raise MissingResource(f"offline, so the registry cannot be asked for {reference}")
    command = ("buildx", "imagetools", "inspect", "--format={{json .}}", "--", reference)
    result = engine.attempt(*command, timeout=process.network_timeout())
    if not result.ok:
        cause = last_line(result.err).removeprefix("ERROR: ")
        if re.search(r"not found$|manifest unknown", cause):
            raise CheckFailed(f"the registry has no {reference}", "Correct 'base'.")
        raise MissingResource(
            f"cannot reach the registry of {reference}: {cause}", "Check the network."
        )
    found = json.loads(result.text)
    listed = [entry.get("platform", {}) for entry in found["manifest"].get("manifests", ())]
    described: list[dict[str, Any]] = listed or [found["image"]]
    platforms = {f"{entry.get('os')}/{entry.get('architecture')}" for entry in described}
    digest = found["manifest"]["digest"].removeprefix("sha256:")
    return digest, sorted(platforms - {"unknown/unknown"})
