"""Build requirements that a backend finds in its own settings, outside `[build-system]`."""

from collections.abc import Iterator, Mapping
from typing import Any

Table = Mapping[str, Any]


def hook_requirements(backend: str, project: Table, tool: Table, hatch_toml: Table) -> list[str]:
    """Return the build requirements in the settings of hatchling or scikit-build-core."""
    if backend.startswith("hatchling"):
        return list(_of_hatch(project, {**tool.get("hatch", {}), **hatch_toml}.get("build", {})))
    if backend.startswith("scikit_build_core"):
        return list(tool.get("scikit-build", {}).get("build", {}).get("requires", ()))
    return []


def _of_hatch(project: Table, build: Table) -> Iterator[str]:
    """Yield the requirements of hatch's build, its wheel target and their enabled hooks.

    The wheel's own table of a hook replaces the general one.
    """
    wheel = build.get("targets", {}).get("wheel", {})
    hooks = {**build.get("hooks", {}), **wheel.get("hooks", {})}.values()
    enabled = [hook for hook in hooks if hook.get("enable-by-default", True)]
    for table in (build, wheel, *enabled):
        yield from table.get("dependencies", ())
        if table.get("require-runtime-dependencies"):
            yield from project.get("dependencies", ())
        for feature in table.get("require-runtime-features", ()):
            yield from project.get("optional-dependencies", {}).get(feature, ())
