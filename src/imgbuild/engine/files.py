"""The files of an image of any platform, read without running it."""

import io
import re
import tarfile
from collections.abc import Iterator
from typing import IO

from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.recipe.lock import IN_IMAGE, Lock, parse_lock

# Docker puts these into every container; they are no part of its image.
_OF_THE_CONTAINER = re.compile(r"\.dockerenv|etc/(hostname|hosts|mtab|resolv\.conf)|dev/.*")
_NO_SUCH_FILE = re.compile("Could not find the file|No such container:path")


def walk(engine: Engine, image: Image) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Each entry, with the content of a plain file, which can be read until the next entry."""
    with engine.unstarted(image) as container, engine.reading("export", container) as archive:
        while member := archive.next():
            # Or memory would grow with the image.
            archive.members.clear()  # type: ignore[attr-defined]
            if not _OF_THE_CONTAINER.fullmatch(member.name):
                yield member, archive.extractfile(member) if member.isfile() else None


def embedded_lock(engine: Engine, image: Image) -> Lock | None:
    with engine.unstarted(image) as container:
        result = engine.attempt("cp", "--follow-link", f"{container}:{IN_IMAGE}", "-")
    if not result.ok:
        if _NO_SUCH_FILE.search(result.err):
            return None
        raise engine.failed("cp", result.err)
    with tarfile.open(fileobj=io.BytesIO(result.out)) as archive:
        content = archive.extractfile(archive.getmembers()[0])
        return parse_lock(content.read(), f"{IN_IMAGE} of {image.id[7:19]}") if content else None
