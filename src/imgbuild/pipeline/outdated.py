"""Whether an image is the one that its release would build now."""

from imgbuild.dockerfile import settings
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.image import KEY_LABEL, Image
from imgbuild.recipe.changes import Change, compare


def changes_since(image: Image, rendering: Rendering) -> list[Change]:
    """Empty if the build keys match. Otherwise the settings that differ, or else the keys."""
    key = image.labels.get(KEY_LABEL)
    if key == rendering.key:
        return []
    carried = settings.carried(image, rendering.settings)
    changes = compare(carried, rendering.settings) if carried else []
    return changes or [Change("build key", key[:12] if key else "none", rendering.key[:12])]
