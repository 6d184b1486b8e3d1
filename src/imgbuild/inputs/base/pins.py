"""Pins the base image."""

from contextlib import suppress

from imgbuild.core.errors import CheckFailed, Error, MissingResource
from imgbuild.engine import bases
from imgbuild.engine.client import Engine
from imgbuild.engine.registry import look_up
from imgbuild.inputs.base.image import BaseImage
from imgbuild.recipe.lock import BasePin, Lock
from imgbuild.recipe.release import Release
from imgbuild.store.records import Memo

_HAS_PLATFORM = Memo("platform", bool)


def pin_base(release: Release, locked: Lock | None, engine: Engine, *, offline: bool) -> BasePin:
    """Return the pin of the base: a registry's digest, or the identity of a local image.

    With a digest in the release or a pin in the lock, neither engine nor registry is asked.
    """
    name, _, digest = release.base.partition("@sha256:")
    if digest:
        return BasePin(image=name, digest=digest)
    if locked and locked.base.image == name and locked.platform == release.platform:
        return locked.base

    only_local = name.startswith("localhost/")
    try:
        image = engine.image(name)
    except MissingResource:
        if only_local:
            raise
        image = None
    if image and image.platform == release.platform:
        # The containerd store also gives a digest to an image that no registry has. So a digest is
        # used only if the registry confirms it.
        repository = _repository(name)
        for reference in () if only_local else image.digests:
            with suppress(Error):
                pinned = f"{repository}@{reference.partition('@')[2]}"
                return BasePin(image=name, digest=look_up(engine, pinned, offline=offline)[0])
        pin = BasePin(image=name, identity=image.identity, layers=image.layers)
        engine.tag(image, pin.alias)
        return pin
    if image and (only_local or not image.digests):
        raise _wrong_platform(name, [image.platform], release.platform)
    if only_local:
        raise MissingResource(f"{engine} has no image {name}", "Build or load it first.")
    return BasePin(image=name, digest=_digest_for(engine, name, release.platform, offline))


def check_platform(base: BaseImage) -> None:
    """Raise unless the base exists for the release's platform. Nothing is pulled."""

    def check() -> bool:
        with suppress(MissingResource):
            if bases.find(base.engine, base.pin, base.platform):
                return True
        return bool(_digest_for(base.engine, base.pin.reference, base.platform, base.offline))

    if base.pin.digest:
        base.store.memo(_HAS_PLATFORM, base.key, check)


def _digest_for(engine: Engine, reference: str, platform: str, offline: bool) -> str:
    """Return the registry's digest of an image. Raise if it does not exist for the platform."""
    digest, platforms = look_up(engine, reference, offline=offline)
    if platform not in platforms:
        raise _wrong_platform(reference, platforms, platform)
    return digest


def _wrong_platform(reference: str, platforms: list[str], wanted: str) -> CheckFailed:
    message = f"{reference} exists only for {', '.join(platforms)}, and the release is for {wanted}"
    return CheckFailed(message, "Choose another 'base', or correct 'platform'.")


def _repository(name: str) -> str:
    """Return an image's name without its tag. A colon before a slash starts a port, not a tag."""
    repository, colon, tag = name.rpartition(":")
    return repository if colon and "/" not in tag else name
