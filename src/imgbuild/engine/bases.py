"""A release's base image on an engine, under a local tag that is never looked up in a registry."""

from contextlib import suppress

from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.engine import registry
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.recipe.lock import BasePin


def alias(pin: BasePin, platform: str) -> str:
    """Return the local tag. It includes the platform, since one digest can cover several."""
    return f"{pin.alias}-{platform.rpartition('/')[2]}" if pin.digest else pin.alias


def find(engine: Engine, pin: BasePin, platform: str) -> Image | None:
    """Return the pinned base, if the engine has it. An older bundle's alias has no platform."""
    images = map(engine.image, dict.fromkeys([alias(pin, platform), pin.alias, pin.reference]))
    return next((image for image in images if image and image.platform == platform), None)


def provide(engine: Engine, pin: BasePin, platform: str, *, offline: bool) -> str:
    """Pull the pinned base if it is missing, tag it with its alias, and return the alias."""
    image = find(engine, pin, platform)
    if not image and pin.digest and offline:
        advice = "Run 'imgbuild fetch RELEASE' with a network, or load a bundle that has the base."
        raise MissingResource(f"offline, and {engine} lacks {pin.reference}", advice)
    if not image:
        image = _pull(engine, pin, platform) if pin.digest else _local(engine, pin)
    if image.platform != platform:
        raise CheckFailed(f"the base {pin.image} is for {image.platform}, not {platform}")
    if (name := alias(pin, platform)) not in image.tags:
        engine.tag(image, name)
    return name


def _pull(engine: Engine, pin: BasePin, platform: str) -> Image:
    """Pull by the platform's own digest. With a multi-platform digest, the classic store refuses a
    second platform, and the containerd store shows and runs only its preferred one."""
    reference = pin.reference
    # If we cannot reach the registry, the engine still may, through its own mirror or proxy.
    with suppress(MissingResource):
        reference = f"{pin.image}@{registry.platform_digest(engine, reference, platform)}"
    if not (image := engine.pull(reference, platform)):
        raise MissingResource(f"{engine} pulled {reference}, but does not show it")
    return image


def _local(engine: Engine, pin: BasePin) -> Image:
    image = engine.image(pin.image)
    if not image or image.identity != pin.identity:
        raise MissingResource(
            f"{engine} lacks the local image that was {pin.image} when it was locked",
            "Load it, or take the present one with: imgbuild lock RELEASE --update base",
        )
    return image
