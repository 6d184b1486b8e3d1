"""Moves artifacts to and from registries and nodes, each as an image with one layer."""

import gzip
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.errors import BadInput, CheckFailed, Error, MissingResource
from imgbuild.core.files import hash_file
from imgbuild.core.findings import Finding, Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.archive import Blob, ImageArchive
from imgbuild.engine.client import Engine
from imgbuild.engine.image import ARTIFACT_LABEL, Image
from imgbuild.engine.node import node
from imgbuild.pipeline.artifacts import stored_artifacts
from imgbuild.recipe.values import check_repository
from imgbuild.store.compiled import Entry, artifacts
from imgbuild.store.store import Store

_ON_A_NODE = "localhost/imgbuild-artifact"


@dataclass(frozen=True)
class Place:
    name: str
    node: Engine | None
    """None for a repository in a registry."""

    @classmethod
    def parse(cls, name: str) -> "Place":
        if "://" in name or "/" not in name:
            return cls(name, node(name))
        try:
            return cls(check_repository(name), None)
        except ValueError as error:
            raise BadInput(str(error), "Name a node, or a repository with no tag.") from None

    def tag(self, key: str) -> str:
        return f"{_ON_A_NODE if self.node else self.name}:artifact-{key}"


def receive(engine: Engine, store: Store, rendering: Rendering, places: Sequence[Place]) -> None:
    """Fetch missing artifacts from this engine, or from the first place that has them. After a
    failure the source is compiled instead."""
    places = [Place("this engine", engine), *places]
    for source, key in rendering.artifact_keys.items():
        for place in places:
            if artifacts(store).find(key):
                break
            try:
                _receive(engine, store, place, source, key, rendering.plan.lock.platform)
            except Error as error:
                events.warn(
                    Warn.SLOWER, f"no artifact of {source} from {place.name}: {error.message}"
                )


def send(
    engine: Engine, store: Store, rendering: Rendering, places: Sequence[Place]
) -> tuple[Finding, ...]:
    """Send every artifact of a build to each place, and return what went wrong."""
    failures = Findings()
    stored = stored_artifacts(store, rendering) if places else {}
    platform = rendering.plan.lock.platform
    for place in places:
        for source in rendering.compile_stages:
            entry = stored.get(source)
            failures.attempt(
                place.name, partial(_send, engine, store, place, source, entry, platform)
            )
    return failures.all()


def _receive(
    here: Engine, store: Store, place: Place, source: str, key: str, platform: str
) -> None:
    engine = place.node or here
    with _image_at(here, place, key, platform) as image, store.scratch() as scratch:
        if not image:
            if place.node is not here:
                events.note(f"{place.name} has no artifact of {source}")
            return
        if image.labels.get(ARTIFACT_LABEL) != key or len(image.layers) != 1:
            raise CheckFailed(f"{place.tag(key)} was made for another stage key")
        with events.step(f"take the artifact of {source} from {place.name}"):
            [layer] = ImageArchive.save(engine, image, scratch, image.layers).layers
            file = _uncompressed(layer)
            if (actual := hash_file(file)) != image.layers[0]:
                raise CheckFailed(f"SHA-256 mismatch: expected {image.layers[0]}, got {actual}")
            artifacts(store).add(key, source, file)


@contextmanager
def _image_at(engine: Engine, place: Place, key: str, platform: str) -> Iterator[Image | None]:
    tag = place.tag(key)
    if place.node:
        yield place.node.image(tag)
        return
    try:
        image = engine.pull(tag, platform)
    except MissingResource as error:
        if not error.message.endswith(("not found", "manifest unknown")):
            raise
        image = None
    try:
        yield image
    finally:
        engine.discard(tag)


def _uncompressed(layer: Blob) -> Path:
    if not layer.compression:
        return layer.file
    plain = layer.file.with_name("artifact.tar")
    try:
        with gzip.open(layer.file) as content, plain.open("wb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CheckFailed(f"its layer cannot be unpacked: {error}") from None
    return plain


def _send(
    here: Engine, store: Store, place: Place, source: str, entry: Entry | None, platform: str
) -> None:
    if not entry or not store.has(entry.sha256, rehash=True):
        advice = "See 'Artifacts' in docs/explanation/caching.md."
        raise MissingResource(f"the store has no artifact of {source} to send", advice)
    engine = place.node or here
    tag = place.tag(entry.key)
    held = engine.image(tag) if place.node else None
    if held and held.layers == (entry.sha256,):
        return
    with events.step(f"send the artifact of {source} to {place.name}"):
        layer = Blob(entry.sha256, entry.size, path=store.path(entry.sha256))
        archive = ImageArchive.of_layer(layer, platform, {ARTIFACT_LABEL: entry.key})
        (archive.load if place.node else archive.push)(engine, tag)
