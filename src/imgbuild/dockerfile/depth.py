"""Refuses an image with more layers than Docker allows. Docker says so only after the compile."""

from imgbuild.core.errors import BadInput
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.syntax import STEPS, Stage, parts

MAX_LAYERS = 125
"""The limit of Docker's classic image store, which any node may have."""


def check_depth(plan: Plan, image: Stage) -> None:
    """Raise if the base's layers and those of the image's stage are over the limit."""
    added = sum(parts(instruction)[0] in STEPS for instruction in image.instructions) + plan.deletes
    if (total := plan.base_layers + added) > MAX_LAYERS:
        raise BadInput(
            f"the image would have {total} layers, and Docker allows {MAX_LAYERS}:"
            f" the base has {plan.base_layers}, and {plan.recipe.name} adds {added}",
            "Choose a base with fewer layers, or build fewer sources: each takes up to three.",
        )
