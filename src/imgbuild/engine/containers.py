"""An engine's containers and volumes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from imgbuild.core import events, process
from imgbuild.core.errors import MissingResource
from imgbuild.core.interrupts import uninterrupted
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.errors import Conflict, NotFound, Unreachable
from imgbuild.engine.image import Image
from imgbuild.engine.ownership import OWNER_LABEL, is_abandoned, owner_label
from imgbuild.engine.transport import Transport, api_filters

_GPU_OPTIONS = ("--gpus", "--device=nvidia.com/")
_DOCKER_FAILED = 125


class Containers(Transport):
    def containers(self, *filters: str, stopped_too: bool = False) -> list[dict[str, Any]]:
        """Inspect containers. Filters are those of `docker ps`."""
        with self.api("ps") as api:
            listed = api.containers(all=stopped_too, filters=api_filters(filters))
        inspected = []
        for container in listed:
            with suppress(NotFound), self.api("container inspect") as api:
                inspected.append(api.inspect_container(container["Id"]))
        return inspected

    @contextmanager
    def container(
        self, image: str, command: Sequence[str], options: Sequence[str] = ()
    ) -> Iterator[tuple[str, list[str]]]:
        """Yield the name and `docker run` arguments of a container that ends with the block."""
        name = _new_name()
        ours = ["--rm", "--pull=never", "--log-driver=none", f"--name={name}"]
        ours.append(f"--label={OWNER_LABEL}={owner_label()}")
        wants_gpu = any(option.startswith(_GPU_OPTIONS) for option in options)
        if not wants_gpu and self.info.get("DefaultRuntime", "").startswith("nvidia"):
            # That runtime would give the GPU to every container of a CUDA image.
            ours.append("--env=NVIDIA_VISIBLE_DEVICES=void")
        try:
            yield name, ["run", *ours, *options, f"--entrypoint={command[0]}", image, *command[1:]]
        except BaseException:
            self.remove(name)
            raise

    def run(
        self,
        image: str,
        command: Sequence[str],
        options: Sequence[str] = ("--network=none",),
        *,
        feed: bytes = b"",
        env: Mapping[str, str] = {},
        stdout: process.Stream = process.PIPE,
    ) -> process.Result:
        # Values travel in the client's environment, where `ps` does not show them.
        options = ["--interactive", *options, *(f"--env={name}" for name in env)]
        with self.container(image, command, options) as (_, arguments):
            result = self.attempt(*arguments, feed=feed, env=env, stdout=stdout)
        if "exec format error" in result.err:
            advice = "Use an engine of that platform, or install QEMU's binfmt handlers."
            raise MissingResource(f"{self} cannot run programs of the image's platform", advice)
        return result

    def raise_if_not_started(self, result: process.Result) -> None:
        """After `run`, raise if Docker itself failed, and not the command that it was given."""
        if result.code == _DOCKER_FAILED and "docker: " in result.err:
            raise self.failed("run", result.err)

    @contextmanager
    def unstarted(self, image: Image, read_only: Mapping[str, str] = {}) -> Iterator[str]:
        """Yield a container that is never started, to read the files of an image of any platform.

        `read_only` maps paths in it to folders of the engine's machine.
        """
        name = _new_name()
        mounts = [
            {"Type": "bind", "Source": source, "Target": target, "ReadOnly": True}
            for target, source in read_only.items()
        ]
        config = {
            "Image": image.id,
            "Entrypoint": ["/none"],
            "Labels": {OWNER_LABEL: owner_label()},
            "HostConfig": {"NetworkMode": "none", "Mounts": mounts},
        }
        try:
            with self.api("create") as api:
                api.create_container_from_config(config, name, image.platform)  # type: ignore[no-untyped-call]
            yield name
        finally:
            self.remove(name)

    @uninterrupted()
    def remove(self, container: str) -> None:
        """Clean up a container. A failure is only a warning."""
        # A conflict means that removal is in progress. An unreachable engine is reported later.
        try:
            with suppress(Conflict, Unreachable):
                self.delete_container(container)
        except MissingResource as error:
            message = f"the container {container} could not be removed: {error.message}"
            events.warn(Warn.LEFT_BEHIND, message)

    def delete_container(self, name: str) -> None:
        with suppress(NotFound), self.api("rm") as api:
            api.remove_container(name, v=True, force=True)

    @contextmanager
    def temporary_volume(self, name: str, labels: Mapping[str, str] = {}) -> Iterator[None]:
        """Make a volume for the block. After a SIGKILL, `gc` or `sweep` removes it."""
        try:
            self.create_volume(name, {OWNER_LABEL: owner_label(), **labels})
            yield
        finally:
            self._discard_volume(name)

    def create_volume(self, name: str, labels: Mapping[str, str]) -> None:
        with self.api("volume create") as api:
            api.create_volume(name, labels=dict(labels))

    def volume_labels(self, prefix: str) -> dict[str, dict[str, str]]:
        """Return the labels of each volume whose name has a prefix."""
        while True:
            with self.api("volume ls") as api:
                listed = api.volumes({"name": prefix})["Volumes"] or ()
            # A volume that is just being made or removed is listed without its labels.
            with suppress(NotFound), self.api("volume inspect") as api:
                return {
                    one["Name"]: one["Labels"] or api.inspect_volume(one["Name"])["Labels"] or {}
                    for one in listed
                    if one["Name"].startswith(prefix)
                }

    def delete_volume(self, name: str) -> None:
        with suppress(NotFound), self.api("volume rm") as api:
            api.remove_volume(name)

    def abandoned_containers(self) -> list[str]:
        """Return the names of the containers of runs that were killed."""
        containers = self.containers(f"label={OWNER_LABEL}", stopped_too=True)
        labels = {one["Name"].lstrip("/"): one["Config"]["Labels"] for one in containers}
        return [name for name in labels if is_abandoned(name, labels[name])]

    def abandoned_volumes(self) -> list[str]:
        """Return the names of the temporary volumes of runs that were killed."""
        with self.api("volume ls") as api:
            volumes = api.volumes({"label": OWNER_LABEL})["Volumes"] or ()
        return [one["Name"] for one in volumes if is_abandoned(one["Name"], one["Labels"])]

    def sweep(self) -> None:
        """Remove the containers and volumes of runs that were killed."""
        for container in self.abandoned_containers():
            self.remove(container)
        for volume in self.abandoned_volumes():
            self._discard_volume(volume)

    @uninterrupted()
    def _discard_volume(self, name: str) -> None:
        try:
            self.delete_volume(name)
        except MissingResource as error:
            events.warn(Warn.LEFT_BEHIND, f"the volume {name} is left on {self}: {error.message}")


def _new_name() -> str:
    return f"imgbuild-{os.urandom(6).hex()}"
