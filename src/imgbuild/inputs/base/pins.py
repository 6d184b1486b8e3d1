"""Pins the base image."""

from contextlib import suppress

from imgbuild.context import Context
from imgbuild.core.errors import CheckFailed, Error, MissingResource
from imgbuild.engine import bases
from imgbuild.engine.registry import look_up
from imgbuild.recipe.lock import BasePin, Lock


def pin_base(context: Context, locked: Lock | None) -> BasePin:
    """With a digest in the release or a pin in the lock, neither engine nor registry is asked."""
    release = context.release
    engine = context.engine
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
        # The containerd store gives a digest to images that no registry has, so ask.
        repository = _repository(name)
        for reference in () if only_local else image.digests:
            with suppress(Error):
                pinned = f"{repository}@{reference.partition('@')[2]}"
                return BasePin(
                    image=name, digest=look_up(engine, pinned, offline=context.offline)[0]
                )
        pin = BasePin(image=name, identity=image.identity, layers=image.layers)
        engine.tag(image, pin.alias)
        return pin
    if image and (only_local or not image.digests):
        raise _wrong_platform(name, [image.platform], release.platform)
    if only_local:
        raise MissingResource(f"{engine} has no image {name}", "Build or load it first.")
    return BasePin(image=name, digest=_digest_for(context, name))


def check_platform(context: Context, pin: BasePin) -> None:
    """A passed check is cached in the store, since a lock can also be written without one."""
    key = [pin.digest, context.release.platform]
    if pin.digest and not context.store.recall("memo/platform", key):
        _check_platform(context, pin)
        context.store.remember("memo/platform", key, True)


def _check_platform(context: Context, pin: BasePin) -> None:
    """Check with the registry before pulling, unless the engine already has the base."""
    with suppress(MissingResource):
        if bases.find(context.engine, pin, context.release.platform):
            return
    _digest_for(context, pin.reference)


def _digest_for(context: Context, reference: str) -> str:
    platform = context.release.platform
    digest, platforms = look_up(context.engine, reference, offline=context.offline)
    if platform not in platforms:
        raise _wrong_platform(reference, platforms, platform)
    return digest


def _wrong_platform(reference: str, platforms: list[str], wanted: str) -> CheckFailed:
    message = f"{reference} exists only for {', '.join(platforms)}, and the release is for {wanted}"
    return CheckFailed(message, "Choose another 'base', or correct 'platform'.")


def _repository(name: str) -> str:
    repository, colon, tag = name.rpartition(":")
    return repository if colon and "/" not in tag else name
