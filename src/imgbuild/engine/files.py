"""The files of an image of any platform, read without running it."""

import io
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from imgbuild.engine.client import Engine
from imgbuild.engine.errors import NotFound
from imgbuild.engine.image import Image
from imgbuild.recipe.lock import IN_IMAGE, Lock
from imgbuild.recipe.lock_reader import parse_lock

# Docker puts these into every container; they are no part of its image.
_ADDED_BY_DOCKER = re.compile(r"\.dockerenv|etc/(hostname|hosts|mtab|resolv\.conf)|dev/.*")


def walk(engine: Engine, image: Image) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Yield each entry. A regular file's content is readable until the next entry."""
    with engine.unstarted(image) as container, engine.reading("export", container) as archive:
        while member := archive.next():
            # tarfile keeps every entry, so memory would grow with the image.
            archive.members.clear()  # type: ignore[attr-defined]
            if not _ADDED_BY_DOCKER.fullmatch(member.name):
                yield member, archive.extractfile(member) if member.isfile() else None


def read(engine: Engine, image: Image, *paths: str) -> list[bytes | None]:
    """Return the content of each file, if the image has it. A link is followed."""
    with engine.unstarted(image) as container:
        return [copy_out(engine, container, path) for path in paths]


def copy_out(engine: Engine, container: str, path: str) -> bytes | None:
    with suppress(NotFound), engine.api("cp") as api:
        chunks, stat = api.get_archive(container, path)
        packed = b"".join(chunks)
        if target := (stat or {}).get("linkTarget"):
            packed = b"".join(api.get_archive(container, target)[0])
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            content = archive.extractfile(archive.getmembers()[0])
            return content.read() if content else None
    return None


def embedded_lock(engine: Engine, image: Image) -> Lock | None:
    [content] = read(engine, image, IN_IMAGE)
    return None if content is None else parse_lock(content, f"{IN_IMAGE} of {image.short_id}")
