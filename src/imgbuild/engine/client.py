"""One Docker engine: its images, tags and containers."""

import os
import re
import socket
import tarfile
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from subprocess import Popen
from typing import TYPE_CHECKING, Any, NamedTuple

from imgbuild.core import events, process
from imgbuild.core.errors import MissingResource
from imgbuild.core.files import can_write, user_folder
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.errors import (
    BY_STATUS,
    Conflict,
    InvalidRequest,
    NotFound,
    Refused,
    Unreachable,
)
from imgbuild.engine.image import Image

if TYPE_CHECKING:
    from imgbuild.engine.sdk import Client

OWNER_LABEL = "imgbuild.owner"
INSTALL_DOCKER = "Install Docker Engine with its buildx plugin; DGX OS has both."

# A reference becomes part of a URL, where a path such as ../x would name something else.
_REFERENCE = re.compile(r"\w[\w.:@-]*(/\w[\w.:@-]*)*")
_GPU_OPTIONS = ("--gpus", "--device=nvidia.com/")
_DOCKER_FAILED = 125
_USAGE = re.compile(r"(Run|See) 'docker .*--help'|Usage: +docker ")
_PREFIX = re.compile(r"^(docker: )?Error response from daemon: ")


class Endpoint(NamedTuple):
    context: str
    """The name of a Docker context, which is also that of the engine's own builder."""
    url: str


class Engine:
    def __init__(self, host: str | None = None) -> None:
        """`host` is a Docker context or a URL. Without one, it is whatever `docker` reaches."""
        self.host = host
        self._client: Client | None = None
        option = "--host" if "://" in (host or "") else "--context"
        self.command = ["docker", *([f"{option}={host}"] if host else [])]
        self.env = dict(os.environ)
        for name in ("SOURCE_DATE_EPOCH", "DOCKER_DEFAULT_PLATFORM", "BUILDX_BUILDER"):
            self.env.pop(name, None)  # Each of these would silently change the build.
        self.env |= {"BUILDX_GIT_INFO": "0", "BUILDX_GIT_LABELS": "0"}
        if host:
            self.env.pop("DOCKER_HOST", None)
            self.env.pop("DOCKER_CONTEXT", None)

    def __str__(self) -> str:
        return f"the engine {self.host}" if self.host else "the Docker engine"

    @property
    def may_use_ssh(self) -> bool:
        return bool(self.host) or self.env.get("DOCKER_HOST", "").startswith("ssh:")

    @cached_property
    def endpoint(self) -> Endpoint | None:
        """The endpoint of the `docker` command. None if the context does not exist."""
        template = "--format={{.Name}} {{.Endpoints.docker.Host}}"
        result = process.run([*self.command, "context", "inspect", template], env=self.env)
        return Endpoint(*result.text.split(" ", 1)) if result.ok else None

    @property
    def context(self) -> str:
        if not self.endpoint:
            raise self._unreachable("its Docker context cannot be read")
        return self.endpoint.context

    @contextmanager
    def api(self, action: str) -> Iterator["Client"]:
        """The SDK's client. Its exceptions are translated to those of `engine.errors`."""
        from imgbuild.engine import sdk

        connected = self._client  # Read once: another thread may connect meanwhile.
        client = connected or sdk.Client(self.command, self.env)
        call = f"Docker API: {action}" + (f" on {self.host}" if self.host else "")
        began = time.monotonic()
        events.emit(events.Event("run", call))
        try:
            if not connected:
                client.handshake()
                self._client = client
            yield client
        except sdk.APIError as error:
            cause = str(error.explanation)
            self._raise_if_disk_full(cause)
            kind = BY_STATUS.get(error.status_code, Refused)
            raise kind(f"docker {action} failed on {self}: {cause}") from None
        except sdk.RequestException as error:
            raise self._unreachable(last_line(client.cause(error))) from None
        finally:
            events.emit(events.Event("ran", call, seconds=time.monotonic() - began))

    @contextmanager
    def short_timeout(self) -> Iterator[None]:
        """Shorten the timeout, for calls that a healthy engine answers at once."""
        with self.api("ping") as api:
            usual = api.timeout
        api.timeout = int(process.network_timeout())
        try:
            yield
        finally:
            api.timeout = usual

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
        stdout: process.Stream = process.PIPE,
        stderr: process.Stream = process.PIPE,
    ) -> AbstractContextManager["Popen[bytes]"]:
        command = [*self.command, *arguments]
        detached = self.may_use_ssh
        return process.spawn(
            command, env=self.env, stdin=stdin, stdout=stdout, stderr=stderr, detached=detached
        )

    def docker(self, *arguments: str | Path, stdout: process.Stream = process.PIPE) -> str:
        result = self.attempt(*arguments, stdout=stdout)
        if not result.ok:
            raise self.failed(str(arguments[0]), result.err)
        return result.text

    def failed(self, command: str, output: str) -> MissingResource:
        return MissingResource(f"docker {command} failed on {self}: {last_line(output)}")

    @contextmanager
    def reading(self, *arguments: str) -> Iterator[tarfile.TarFile]:
        """Stream the tar archive that a `docker` command writes."""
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
        """After a `docker` command has failed, raise if the engine itself is the cause."""
        self._raise_if_disk_full(output)
        self.require()

    def raise_if_not_started(self, result: process.Result) -> None:
        """After `run`, raise if Docker itself failed, and not the command that it was given."""
        if result.code == _DOCKER_FAILED and "docker: " in result.err:
            raise self.failed("run", result.err)

    def require_buildx(self) -> None:
        """After a buildx command has failed, raise if buildx cannot work here at all."""
        if not (result := process.run(["docker", "buildx", "version"], env=self.env)).ok:
            message = f"docker buildx does not run: {last_line(result.err)}"
            raise MissingResource(message, INSTALL_DOCKER)
        config = user_folder("DOCKER_CONFIG", "~/.docker")
        state = user_folder("BUILDX_CONFIG", f"{config}/buildx")
        if not can_write(state):
            # A new DOCKER_CONFIG would hide the logins, contexts and plugins of one that exists.
            is_in_use = os.access(config, os.R_OK) or self.env.get("BUILDX_CONFIG")
            variable = "BUILDX_CONFIG" if is_in_use else "DOCKER_CONFIG"
            advice = f"Name a folder that you can write to in {variable}."
            raise MissingResource(f"docker buildx cannot keep its state in {state}", advice)

    def _raise_if_disk_full(self, output: str) -> None:
        if "no space left on device" in output.lower():
            raise self.disk_full()

    def _unreachable(self, cause: str) -> Unreachable:
        url = self.endpoint.url if self.endpoint else ""
        path = url.removeprefix("unix://")
        if os.access(path, os.F_OK) and not os.access(path, os.W_OK):
            advice = "Join the docker group, and log in again: sudo usermod -aG docker $USER"
            return Unreachable(f"your account may not use {path}, the socket of {self}", advice)
        advice = "Start Docker, or set DOCKER_HOST. To see what is missing: imgbuild doctor"
        if url.startswith("ssh://"):
            advice = (
                "Check that ssh logs in there without a prompt, that Docker runs there, "
                "and that the account is in the docker group."
            )
        return Unreachable(f"{self} is not reachable: {cause}", advice)

    def disk_full(self) -> MissingResource:
        advice = "Free disk space, for example with: imgbuild gc"
        return MissingResource(f"the disk of {self} is full", advice)

    def require(self) -> None:
        """Raise if the engine does not answer within the timeout."""
        with self.api("ping") as api:
            api.handshake()

    @cached_property
    def info(self) -> dict[str, Any]:
        with self.api("info") as api:
            return dict(api.info())

    @property
    def uses_containerd(self) -> bool:
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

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
            listed = api.images(filters=_by_key(filters))
        return self.inspect(sorted({image["Id"] for image in listed}))

    def containers(self, *filters: str, stopped_too: bool = False) -> list[dict[str, Any]]:
        with self.api("ps") as api:
            listed = api.containers(all=stopped_too, filters=_by_key(filters))
        found = []
        for container in listed:
            with suppress(NotFound), self.api("container inspect") as api:
                found.append(api.inspect_container(container["Id"]))
        return found

    def is_derived(self, image: Image) -> bool:
        """Whether an image was built on top of ours: it has our labels, and later history."""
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

    def discard(self, tag: str) -> None:
        """Remove a temporary tag. A failure is only a warning."""
        try:
            self.untag(tag)
        except MissingResource as error:
            events.warn(Warn.LEFT_BEHIND, f"{tag} could not be removed: {error.message}")

    def scratch_tag(self, tag: str, purpose: str, releases: Collection[str] = ()) -> str:
        """TAG-PURPOSE, with a number added if a release already has that name."""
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
        name, owner = _new_container()
        ours = ["--rm", "--pull=never", "--log-driver=none", f"--name={name}"]
        ours.append(f"--label={OWNER_LABEL}={owner}")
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

    @contextmanager
    def unstarted(self, image: Image, read_only: Mapping[str, str] = {}) -> Iterator[str]:
        """A container that is never started, to read the files of an image of any platform.
        `read_only` maps paths in it to folders of the engine's machine."""
        name, owner = _new_container()
        mounts = [
            {"Type": "bind", "Source": source, "Target": target, "ReadOnly": True}
            for target, source in read_only.items()
        ]
        config = {
            "Image": image.id,
            "Entrypoint": ["/none"],
            "Labels": {OWNER_LABEL: owner},
            "HostConfig": {"NetworkMode": "none", "Mounts": mounts},
        }
        try:
            with self.api("create") as api:
                api.create_container_from_config(config, name, image.platform)  # type: ignore[no-untyped-call]
            yield name
        finally:
            self.remove(name)

    def remove(self, container: str) -> None:
        # A conflict means that removal is in progress. An unreachable engine is reported later.
        try:
            with suppress(NotFound, Conflict, Unreachable), self.api("rm") as api:
                api.remove_container(container, v=True, force=True)
        except MissingResource as error:
            events.warn(
                Warn.LEFT_BEHIND, f"the container {container} could not be removed: {error.message}"
            )

    def sweep(self) -> None:
        """Remove our own containers whose imgbuild was killed."""
        for container in self.containers(f"label={OWNER_LABEL}", stopped_too=True):
            host, _, pid = container["Config"]["Labels"][OWNER_LABEL].rpartition(":")
            ours = container["Name"].startswith("/imgbuild-") and host == socket.gethostname()
            if ours and not Path("/proc", pid).exists():
                self.remove(container["Id"])


def _new_container() -> tuple[str, str]:
    """A name for it, and the value of its owner label."""
    return f"imgbuild-{os.urandom(6).hex()}", f"{socket.gethostname()}:{os.getpid()}"


def _by_key(filters: Sequence[str]) -> dict[str, Any]:
    grouped: dict[str, Any] = {}
    for key, _, value in (condition.partition("=") for condition in filters):
        grouped.setdefault(key, []).append(value)
    return grouped


def last_line(output: str) -> str:
    """The cause in a failed command's output, without Docker's pointers to its own help."""
    lines = [line for line in output.splitlines() if line.strip() and not _USAGE.match(line)]
    return _PREFIX.sub("", lines[-1]).strip() if lines else "no message"
