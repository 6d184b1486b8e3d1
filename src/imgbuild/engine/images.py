"""An engine's images and tags."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count

from imgbuild.core import events
from imgbuild.core.errors import MissingResource
from imgbuild.core.interrupts import uninterrupted
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine import ownership, pull_and_push
from imgbuild.engine.errors import InvalidRequest, NotFound
from imgbuild.engine.image import Image
from imgbuild.engine.transport import Transport, api_filters

# A reference becomes part of a URL, where a path such as ../x would name something else.
_REFERENCE = re.compile(r"\w[\w.:@-]*(/\w[\w.:@-]*)*")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Images(Transport):
    @property
    def uses_containerd(self) -> bool:
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    @property
    def platform(self) -> str:
        machine = self.info["Architecture"]
        return f"linux/{_ARCHITECTURES.get(machine, machine)}"

    def image(self, reference: str) -> Image | None:
        if _REFERENCE.fullmatch(reference):
            with suppress(NotFound, InvalidRequest), self.api("image inspect") as api:
                return Image.from_inspect(api.inspect_image(reference))  # type: ignore[no-untyped-call]
        return None

    def inspect(self, references: Sequence[str]) -> list[Image]:
        """Inspect images, leaving out missing ones."""
        return list(filter(None, map(self.image, references)))

    def images(self, *filters: str) -> list[Image]:
        """List images, including untagged ones. Filters are those of `docker images`."""
        with self.api("images") as api:
            listed = api.images(filters=api_filters(filters))
        return self.inspect(sorted({image["Id"] for image in listed}))

    def is_derived(self, image: Image) -> bool:
        """Return whether an image with our labels was built on top of one of ours."""
        with self.api("history") as api:
            steps = api.history(image.id)  # type: ignore[no-untyped-call]
        return bool(steps) and not steps[0]["CreatedBy"].startswith("LABEL imgbuild.")

    def tag(self, image: Image, tag: str) -> None:
        repository, _, name = tag.rpartition(":")
        with self.api("tag") as api:
            api.tag(image.id, repository, name)

    def untag(self, tag: str) -> None:
        """Remove a tag. Docker deletes the image with its last tag."""
        with suppress(NotFound), self.api("image rm") as api:
            api.remove_image(tag)

    @uninterrupted()
    def discard(self, tag: str) -> None:
        """Clean up a temporary tag. A failure is only a warning."""
        try:
            self.untag(tag)
        except MissingResource as error:
            events.warn(Warn.LEFT_BEHIND, f"{tag} could not be removed: {error.message}")

    @contextmanager
    def temporary_tag(self) -> Iterator[str]:
        """Yield an unused tag, and remove it after the block. After a SIGKILL, `gc` removes it."""
        tag = ownership.new_temporary_tag()
        try:
            yield tag
        finally:
            self.discard(tag)

    def abandoned_tags(self) -> list[str]:
        """Return the temporary tags of runs that were killed."""
        images = self.images(f"reference={ownership.TEMPORARY_REPOSITORY}")
        return [tag for image in images for tag in image.tags if ownership.is_abandoned_tag(tag)]

    def scratch_tag(self, tag: str, purpose: str, releases: Collection[str] = ()) -> str:
        """Return TAG-PURPOSE, with a number added if a release already has that name."""
        name = f"{tag}-{purpose}"
        for number in count(2):
            release = name.rpartition(":")[2]
            holder = self.image(name)
            if release not in releases and not (holder and holder.release == release):
                break
            name = f"{tag}-{purpose}.{number}"
        return name

    def pull(self, reference: str, platform: str | None) -> Image | None:
        with events.step(f"pull {reference.partition('@')[0]}"):
            pull_and_push.pull(self, reference, platform)
        return self.image(reference)

    def push(self, tag: str) -> None:
        pull_and_push.push(self, tag)
