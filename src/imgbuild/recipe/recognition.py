"""Which builder a project belongs to."""

from collections.abc import Container

from imgbuild.recipe.load import MARKER, builder_defaults
from imgbuild.recipe.workspace import Workspace


def recognized_builder(workspace: Workspace, paths: Container[object]) -> str | None:
    """The first whose own `recognized_by` names one of a tree's paths."""
    for builder in workspace.stems("build"):
        marker = builder_defaults(workspace, f"build/{builder}").fields.get(MARKER)
        if marker and marker.file.startswith(f"build/{builder}.") and marker.value in paths:
            return builder
    return None
