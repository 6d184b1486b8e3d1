"""A record's copies on an engine and in a registry. Both keep it in labels.

On an engine they are the labels of an empty volume. Unlike an image, a named volume survives
`docker system prune --all`, and one call reads it. Labels cannot change, so a writer makes a new
volume and then removes those that it has read. If two do so at once, both volumes stay.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import ValidationError

from imgbuild.core.errors import BadInput
from imgbuild.core.hashing import digest, sha256
from imgbuild.engine import registry
from imgbuild.engine.archive import Blob, ImageArchive
from imgbuild.engine.client import Engine
from imgbuild.engine.errors import Conflict
from imgbuild.image.record import Record
from imgbuild.store.store import Store

R = TypeVar("R", bound=Record)
FORMAT = 1
_FORMAT = "imgbuild.record.format"
_CONTENT = "imgbuild.record.content"
_HASH = "imgbuild.record.sha256"
_EMPTY_LAYER = bytes(1024)


@dataclass(frozen=True)
class Copy(Generic[R]):
    name: str
    """Its volume, or its tag in a registry."""
    record: R | None
    """None if it is damaged, or is about something else than its name says."""


def on_engine(engine: Engine, kind: type[R], subject: str | None = None) -> list[Copy[R]]:
    """Return the copies of one record, or of all records of a kind."""
    prefix = _name(kind, subject) if subject else f"imgbuild-{kind.KIND}-"
    return [_read(kind, name, labels) for name, labels in engine.volume_labels(prefix).items()]


def write_to_engine(engine: Engine, record: R, replaced: list[Copy[R]]) -> None:
    """Put a record on an engine, in place of the copies that it was joined from."""
    if [copy.record for copy in replaced] == [record]:
        return
    labels = _labels(record)
    name = f"{_name(type(record), record.subject)}-{labels[_HASH][:12]}"
    if any(copy.name == name and not copy.record for copy in replaced):
        engine.delete_volume(name)
    engine.create_volume(name, labels)
    for copy in replaced:
        if copy.name != name:
            with suppress(Conflict):  # Someone has mounted it.
                engine.delete_volume(copy.name)


def in_registry(engine: Engine, repository: str, kind: type[R], subject: str) -> list[Copy[R]]:
    name = _name(kind, subject)
    labels = registry.labels(engine, f"{repository}:{name}")
    return (
        [] if labels is None else [Copy(f"{repository}:{name}", _read(kind, name, labels).record)]
    )


def write_to_registry(engine: Engine, store: Store, repository: str, record: Record) -> None:
    """Push a record as an image with no files."""
    tag = f"{repository}:{_name(type(record), record.subject)}"
    with store.scratch() as scratch:
        (layer := scratch / sha256(_EMPTY_LAYER)).write_bytes(_EMPTY_LAYER)
        archive = ImageArchive.of_layer(Blob.of_file(layer), engine.platform, _labels(record))
        archive.push(engine, tag)


def _name(kind: type[Record], subject: str) -> str:
    return f"imgbuild-{kind.KIND}-{digest(subject)[:20]}"


def _labels(record: Record) -> dict[str, str]:
    content = json.dumps(record.plain(), separators=(",", ":"))
    return {_FORMAT: str(FORMAT), _CONTENT: content, _HASH: sha256(content.encode())}


def _read(kind: type[R], name: str, labels: Mapping[str, str]) -> Copy[R]:
    content = labels.get(_CONTENT, "")
    if labels.get(_HASH) != sha256(content.encode()):
        return Copy(name, None)
    if (version := labels.get(_FORMAT, "")).isdigit() and int(version) > FORMAT:
        message = f"the record {name} has format {version}, and this imgbuild reads up to {FORMAT}"
        raise BadInput(message, "Upgrade imgbuild.")
    try:
        record = kind.model_validate_json(content)
    except ValidationError:
        return Copy(name, None)
    return Copy(name, record if name.startswith(_name(kind, record.subject)) else None)
