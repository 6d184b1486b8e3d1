"""Compares an image with what its release would build now."""

from imgbuild.dockerfile import settings
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.image import KEY_LABEL, Image
from imgbuild.recipe.changes import Change, compare


def changes_since(image: Image, rendering: Rendering) -> list[Change]:
    """Return the settings that have changed since an image was built.

    The list is empty if the build keys match. If no setting explains why they differ, it holds the
    keys themselves.
    """
    key = image.labels.get(KEY_LABEL)
    if key == rendering.key:
        return []
    built_with = settings.of_image(image, rendering.settings)
    changes = compare(built_with, rendering.settings) if built_with else []
    return changes or [Change("build key", key[:12] if key else "none", rendering.key[:12])]
