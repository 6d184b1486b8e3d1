"""Finds the builder in `build/` that recognises a project by one of its files."""

from collections.abc import Container

from imgbuild.recipe.load import RECOGNIZED_BY, builder_defaults
from imgbuild.recipe.workspace import Workspace


def recognized_builder(workspace: Workspace, paths: Container[object]) -> str | None:
    """Return the first builder whose `recognized_by` is among a tree's paths.

    A `recognized_by` that a builder only inherits does not count.
    """
    for builder in workspace.stems("build"):
        marker = builder_defaults(workspace, f"build/{builder}").fields.get(RECOGNIZED_BY)
        if marker and marker.file.startswith(f"build/{builder}.") and marker.value in paths:
            return builder
    return None
