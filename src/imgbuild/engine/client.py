"""One Docker engine: its images, tags and containers."""

import json
import os
import re
import socket
import tarfile
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from subprocess import Popen
from typing import Any

from imgbuild import events, process
from imgbuild.engine.image import Image
from imgbuild.errors import CheckFailed, MissingResource
from imgbuild.recipe.lock import BasePin

OWNER_LABEL = "imgbuild.owner"

_GONE = re.compile(
    "Cannot connect to the Docker daemon|error during connect|failed to connect to the docker API"
    "|permission denied while trying to connect|context .* (does not exist|not found)"
    "|error reading from server|error waiting for container|code = Unavailable"
)
_NOT_THERE = re.compile(
    "no such (image|container|object)|invalid (reference|repository name|checksum digest)"
    "|page not found|removal of container .* is already in progress",
    re.IGNORECASE,
)


class Engine:
    def __init__(self, host: str | None = None) -> None:
        """`host` is a Docker context or a URL. Without one, it is whatever `docker` reaches."""
        self.host = host
        option = "--host" if "://" in (host or "") else "--context"
        self.command = ["docker", *([f"{option}={host}"] if host else [])]
        self.env = dict(os.environ)
        for name in ("SOURCE_DATE_EPOCH", "DOCKER_DEFAULT_PLATFORM", "BUILDX_BUILDER"):
            self.env.pop(name, None)  # Each would change a build behind the release's back.
        self.env |= {"BUILDX_GIT_INFO": "0", "BUILDX_GIT_LABELS": "0"}
        if host:
            self.env.pop("DOCKER_HOST", None)
            self.env.pop("DOCKER_CONTEXT", None)

    def __str__(self) -> str:
        return f"the engine {self.host}" if self.host else "the Docker engine"

    @property
    def may_use_ssh(self) -> bool:
        return bool(self.host) or self.env.get("DOCKER_HOST", "").startswith("ssh:")

    def attempt(
        self,
        *arguments: str | Path,
        feed: bytes | None = None,
        env: Mapping[str, str] = {},
        stdout: process.Stream = process.PIPE,
        timeout: float | None = None,
    ) -> process.Result:
        result = process.run(
            [*self.command, *arguments],
            env=self.env | dict(env),
            feed=feed,
            stdout=stdout,
            timeout=timeout,
            detached=self.may_use_ssh,
        )
        if not result.ok:
            self.raise_if_engine_failed(result.err)
        return result

    def spawn(
        self,
        *arguments: str | Path,
        stdin: process.Stream = process.DEVNULL,
        stderr: process.Stream = process.PIPE,
    ) -> AbstractContextManager["Popen[bytes]"]:
        command = [*self.command, *arguments]
        detached = self.may_use_ssh
        return process.spawn(command, env=self.env, stdin=stdin, stderr=stderr, detached=detached)

    def docker(self, *arguments: str | Path, stdout: process.Stream = process.PIPE) -> str:
        result = self.attempt(*arguments, stdout=stdout)
        if not result.ok:
            raise self.failed(str(arguments[0]), result.err)
        return result.text

    def failed(self, command: str, output: str) -> MissingResource:
        return MissingResource(f"docker {command} failed on {self}: {last_line(output)}")

    def _on_those_here(self, kind: str, verb: str, names: Sequence[str]) -> str:
        """Run a command on images or containers. Only their absence is no failure."""
        result = self.attempt(kind, verb, "--", *names)
        if cause := _cause_beyond_absence(result):
            raise self.failed(f"{kind} {verb}", cause)
        return result.text

    @contextmanager
    def reading(self, *arguments: str) -> Iterator[tarfile.TarFile]:
        """The tar that a command writes, read as it comes."""
        with tempfile.TemporaryFile() as said, self.spawn(*arguments, stderr=said) as child:
            assert child.stdout
            try:
                with tarfile.open(fileobj=child.stdout, mode="r|", bufsize=1 << 16) as archive:
                    yield archive
                child.stdout.read()
            except tarfile.ReadError:
                child.stdout.close()
                if not child.wait():
                    raise
            if child.wait():
                said.seek(0)
                self.raise_if_engine_failed(cause := said.read().decode(errors="replace"))
                raise self.failed(arguments[0], cause)

    def raise_if_engine_failed(self, output: str) -> None:
        """Raise if a failure's cause is the engine itself."""
        if gone := next(filter(_GONE.search, output.splitlines()), None):
            advice = "Start Docker, or set DOCKER_HOST. To see what is missing: imgbuild doctor"
            raise MissingResource(f"{self} does not answer: {gone.strip()}", advice)
        if "no space left on device" in output.lower():
            raise self.disk_full()

    def disk_full(self) -> MissingResource:
        advice = "Free disk space, for example with: imgbuild gc"
        return MissingResource(f"the disk of {self} is full", advice)

    @cached_property
    def info(self) -> dict[str, Any]:
        result = self.attempt("info", "--format", "{{json .}}", timeout=process.network_timeout())
        info: dict[str, Any] = json.loads(result.text.splitlines()[0]) if result.text else {}
        if not info.get("ServerVersion"):
            cause = "\n".join(info.get("ServerErrors") or [result.err])
            self.raise_if_engine_failed(cause)
            raise MissingResource(f"{self} does not answer: {last_line(cause)}")
        return info

    def require(self) -> None:
        """Raise, within a time limit, if it does not answer."""
        _ = self.info

    @property
    def context(self) -> str:
        """The name of its Docker context, which is also that of its own builder."""
        return str(self.info.get("ClientInfo", {}).get("Context") or "default")

    @property
    def uses_containerd(self) -> bool:
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    def image(self, reference: str) -> Image | None:
        return next(iter(self.inspect([reference])), None)

    def inspect(self, references: Sequence[str]) -> list[Image]:
        """Inspect images, leaving out missing ones."""
        if not references:
            return []
        found = json.loads(self._on_those_here("image", "inspect", references) or "[]")
        return [Image.from_inspect(data) for data in found]

    def images(self, *filters: str) -> list[Image]:
        options = [f"--filter={condition}" for condition in filters]
        ids = self.docker("images", "--quiet", "--no-trunc", *options).split()
        return self.inspect(sorted(set(ids)))

    def containers(self, *filters: str, stopped_too: bool = False) -> list[dict[str, Any]]:
        options = [f"--filter={condition}" for condition in filters] + ["--all"] * stopped_too
        names = self.docker("ps", "--quiet", *options).split()
        if not names:
            return []
        return list(json.loads(self._on_those_here("container", "inspect", names) or "[]"))

    def is_derived(self, image: Image) -> bool:
        """An image built on one of ours inherits our labels, but its history goes on after them."""
        steps = self.docker("history", "--no-trunc", "--format={{.CreatedBy}}", image.id)
        return bool(steps) and not steps.startswith("LABEL imgbuild.")

    def tag(self, image: Image, tag: str) -> None:
        self.docker("tag", image.id, tag)

    def untag(self, tag: str) -> None:
        """The image goes with its last tag."""
        self._on_those_here("image", "rm", [tag])

    def discard(self, tag: str) -> None:
        """Remove a scratch tag. If that fails, the work that it served is not spoilt."""
        try:
            self.untag(tag)
        except MissingResource as error:
            events.warn(f"{tag} could not be removed: {error.message}")

    def scratch_tag(self, tag: str, purpose: str, releases: Collection[str] = ()) -> str:
        """TAG-PURPOSE, numbered if one of `releases`, or one built here, has that very name."""
        name = f"{tag}-{purpose}"
        for number in count(2):
            release = name.rpartition(":")[2]
            holder = self.image(name)
            if release not in releases and not (holder and holder.release == release):
                break
            name = f"{tag}-{purpose}.{number}"
        return name

    def base(self, pin: BasePin, platform: str, *, offline: bool) -> str:
        """Give the pinned base its alias here, pulling it if need be, and return the alias."""
        if self.image(pin.alias):
            return pin.alias
        image = self.image(pin.reference if pin.digest else pin.image)
        if pin.digest and not (image and image.platform == platform):
            if offline:
                advice = "Run 'imgbuild fetch' with a network, or load a bundle that has the base."
                raise MissingResource(f"offline, and {self} lacks {pin.reference}", advice)
            image = self.pull(pin.reference, platform)
        if not image or (pin.identity and image.identity != pin.identity):
            raise MissingResource(
                f"{self} lacks the local image that was {pin.image} when it was locked",
                "Load it, or take the present one with: imgbuild lock --update base",
            )
        if image.platform != platform:
            raise CheckFailed(f"the base {pin.image} is for {image.platform}, not {platform}")
        self.tag(image, pin.alias)
        return pin.alias

    def pull(self, reference: str, platform: str | None) -> Image | None:
        with events.step(f"pull {reference.partition('@')[0]}"):
            options = [f"--platform={platform}"] if platform else []
            result = self.attempt("pull", "--quiet", *options, "--", reference)
            if not result.ok:
                raise MissingResource(f"cannot pull {reference}: {last_line(result.err)}")
        return self.image(reference)

    @contextmanager
    def container(
        self, image: str, command: Sequence[str], options: Sequence[str] = ()
    ) -> Iterator[tuple[str, list[str]]]:
        """The name and `docker run` arguments of a container that ends with the block."""
        name = f"imgbuild-{os.urandom(6).hex()}"
        owner = f"{OWNER_LABEL}={socket.gethostname()}:{os.getpid()}"
        ours = ["--rm", "--pull=never", "--log-driver=none", f"--name={name}", f"--label={owner}"]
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

    @contextmanager
    def unstarted(self, image: Image) -> Iterator[str]:
        """A container that is never started, to read the files of an image of any platform."""
        with self.container(image.id, ["/none"], ["--network=none"]) as (name, arguments):
            self.docker("create", f"--platform={image.platform}", *arguments[1:])
            yield name
            self.remove(name)

    def remove(self, container: str) -> None:
        command = [*self.command, "rm", "--force", "--volumes", container]
        cause = _cause_beyond_absence(process.run(command, env=self.env, timeout=60, detached=True))
        if cause and not _GONE.search(cause):  # Whoever needs the engine next reports that.
            events.warn(f"the container {container} could not be removed: {last_line(cause)}")

    def sweep(self) -> None:
        """Remove our own containers whose imgbuild was killed."""
        for container in self.containers(f"label={OWNER_LABEL}", stopped_too=True):
            host, _, pid = container["Config"]["Labels"][OWNER_LABEL].rpartition(":")
            ours = container["Name"].startswith("/imgbuild-") and host == socket.gethostname()
            if ours and not Path("/proc", pid).exists():
                self.remove(container["Id"])


def _cause_beyond_absence(result: process.Result) -> str:
    """Why a command failed, unless only because something that it names does not exist."""
    if result.ok:
        return ""
    errors = [line for line in result.err.splitlines() if line.lower().startswith("error")]
    lines = errors or [result.err or f"exit status {result.code}"]
    return "\n".join(line for line in lines if not _NOT_THERE.search(line))


def last_line(output: str) -> str:
    lines = [line for line in output.splitlines() if line.strip() and "run --help" not in line]
    return lines[-1].removeprefix("Error response from daemon: ").strip() if lines else "no message"
