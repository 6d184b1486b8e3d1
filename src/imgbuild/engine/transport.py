"""Reaches an engine, through its API or the `docker` command, and explains why that failed."""

import math
import os
import re
import shlex
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from pathlib import Path
from subprocess import Popen
from typing import TYPE_CHECKING, Any, NamedTuple

from imgbuild.core import disk, events, process, retry
from imgbuild.core.errors import MissingResource
from imgbuild.core.files import can_write, user_folder
from imgbuild.engine.errors import BY_STATUS, Frozen, Refused, Unreachable
from imgbuild.engine.watchdog import Watchdog

if TYPE_CHECKING:
    from imgbuild.engine.sdk import Client

INSTALL_DOCKER = "Install Docker Engine with its buildx plugin; DGX OS has both."

_USAGE = re.compile(r"(Run|See) 'docker .*--help'|Usage: +docker ")
_PREFIX = re.compile(r"^(docker: )?Error response from daemon: ")


class Endpoint(NamedTuple):
    context: str
    """The name of a Docker context, which is also that of the engine's own buildx builder."""
    url: str


class Transport:
    """No call or command waits for ever, since a `Watchdog` guards each."""

    def __init__(self, host: str | None = None) -> None:
        """`host` is a Docker context or a URL. Without one, it is whatever `docker` reaches."""
        self.host = host
        option = "--host" if "://" in (host or "") else "--context"
        self.command = ["docker", *([f"{option}={host}"] if host else [])]
        self.env = dict(os.environ)
        for name in ("SOURCE_DATE_EPOCH", "DOCKER_DEFAULT_PLATFORM", "BUILDX_BUILDER"):
            self.env.pop(name, None)  # Each of these would silently change the build.
        self.env |= {"BUILDX_GIT_INFO": "0", "BUILDX_GIT_LABELS": "0"}
        if host:
            self.env.pop("DOCKER_HOST", None)
            self.env.pop("DOCKER_CONTEXT", None)
        self._sdk_client: Client | None = None
        self._frozen_until = 0.0
        self._frozen_for = 0.0

    def __str__(self) -> str:
        return f"the engine {self.host}" if self.host else "the Docker engine"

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

    @cached_property
    def info(self) -> dict[str, Any]:
        with self.api("info") as api:
            return dict(api.info())

    def require(self) -> None:
        """Raise if the engine does not answer a quick question within the limit on silence."""
        with self.api("ping") as api:
            api.ask_quick_question(retry.silence_limit())

    @contextmanager
    def api(self, action: str) -> Iterator["Client"]:
        """Yield the SDK's client, and translate its exceptions to those of `engine.errors`."""
        from imgbuild.engine import sdk

        client = self._client()
        call = f"Docker API: {action}" + (f" on {self.host}" if self.host else "")
        began = time.monotonic()
        events.emit(events.Event("run", call))
        try:
            with self._remembering_freeze():
                client.handshake(retry.silence_limit())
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

    def watchdog(self, longest_pause: float = math.inf) -> Watchdog:
        return Watchdog(
            str(self), lambda limit: self._client().answers_within(limit), longest_pause
        )

    @contextmanager
    def spawn(
        self, *arguments: str | Path, watchdog: Watchdog | None = None, **options: Any
    ) -> Iterator["Popen[bytes]"]:
        """Start a `docker` command that ends with the block, or when the watchdog gives it up."""
        with (
            self._remembering_freeze(),
            self.spawn_unwatched(*arguments, **options) as child,
            (watchdog or self.watchdog()).guarding(partial(process.kill, child)),
        ):
            yield child

    def spawn_unwatched(
        self,
        *arguments: str | Path,
        env: Mapping[str, str] = {},
        stdin: process.Stream = process.DEVNULL,
        stdout: process.Stream = process.PIPE,
        stderr: process.Stream = process.PIPE,
    ) -> AbstractContextManager["Popen[bytes]"]:
        """Start a `docker` command with no watchdog. The caller must limit its wait for it."""
        # ssh must not prompt, and both ssh and the buildx plugin must end together with `docker`.
        may_use_ssh = bool(self.host) or self.env.get("DOCKER_HOST", "").startswith("ssh:")
        return process.spawn(
            [*self.command, *arguments],
            env=self.env | dict(env),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            detached=may_use_ssh or arguments[0] == "buildx",
        )

    def attempt(
        self,
        *arguments: str | Path,
        feed: bytes | None = None,
        env: Mapping[str, str] = {},
        stdout: process.Stream = process.PIPE,
    ) -> process.Result:
        """Run a `docker` command. A failure is returned, unless the engine itself is the cause."""
        stdin = process.DEVNULL if feed is None else process.PIPE
        with self.spawn(*arguments, env=env, stdin=stdin, stdout=stdout) as child:
            result = process.finish(child, feed)
        if not result.ok:
            self.raise_if_engine_failed(result.err)
        return result

    def docker(self, *arguments: str | Path) -> str:
        """Run a `docker` command that must succeed, and return its output."""
        result = self.attempt(*arguments)
        if not result.ok:
            raise self.failed(str(arguments[0]), result.err)
        return result.text

    @contextmanager
    def reading(self, *arguments: str) -> Iterator[tarfile.TarFile]:
        """Stream the tar archive that a `docker` command writes."""
        watchdog = self.watchdog(retry.LONGEST_PAUSE_IN_TRANSFER)
        with tempfile.TemporaryFile() as errors:
            with self.spawn(*arguments, stderr=errors, watchdog=watchdog) as child:
                assert child.stdout
                stream = watchdog.watched(child.stdout)
                try:
                    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
                        yield archive
                    child.stdout.read()
                except tarfile.ReadError:
                    child.stdout.close()
                    if not child.wait():
                        raise
                child.wait()
            if child.returncode:
                errors.seek(0)
                self.raise_if_engine_failed(cause := errors.read().decode(errors="replace"))
                raise self.failed(arguments[0], cause)

    def failed(self, command: str, output: str) -> MissingResource:
        return MissingResource(f"docker {command} failed on {self}: {last_line(output)}")

    def raise_if_engine_failed(self, output: str) -> None:
        """After a `docker` command has failed, raise if the engine itself is the cause."""
        process.check_interrupt()
        self._raise_if_disk_full(output)
        self.require()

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

    @property
    def how_to_free_disk(self) -> str:
        """Advice for a full disk. Without --all, a prune keeps the cache that images share."""
        prune = shlex.join([*self.command, "builder", "prune", "--all"])
        where = " on that machine" if self.host else ""
        return f"Free the build cache with '{prune}', and old images with 'imgbuild gc'{where}."

    def disk_full(self) -> disk.DiskFull:
        return disk.DiskFull(str(self), self.how_to_free_disk)

    def _raise_if_disk_full(self, output: str) -> None:
        if disk.is_full(output):
            raise self.disk_full()

    def _client(self) -> "Client":
        """Return the SDK's client. If two threads each make one, both work."""
        from imgbuild.engine import sdk

        self._sdk_client = self._sdk_client or sdk.Client(str(self), self.command, self.env)
        return self._sdk_client

    @contextmanager
    def _remembering_freeze(self) -> Iterator[None]:
        """Fail at once for a while after a freeze, so that not every clean-up waits again."""
        if time.monotonic() < self._frozen_until:
            raise Frozen(str(self), self._frozen_for)
        try:
            yield
        except Frozen as freeze:
            if freeze.subject == str(self):  # The block may use another engine too.
                self._frozen_for = freeze.seconds
                self._frozen_until = time.monotonic() + freeze.seconds
            raise

    def _unreachable(self, cause: str) -> Unreachable:
        url = self.endpoint.url if self.endpoint else ""
        path = url.removeprefix("unix://")
        if os.access(path, os.F_OK) and not os.access(path, os.W_OK):
            advice = "Join the docker group, and log in again: sudo usermod -aG docker $USER"
            return Unreachable(f"your account may not use {path}, the socket of {self}", advice)
        advice = "Start Docker, or set DOCKER_HOST."
        if url.startswith("ssh://"):
            advice = (
                "Check that ssh logs in there without a prompt, that Docker runs there, "
                "and that the account is in the docker group."
            )
        return Unreachable(f"{self} is not reachable: {cause}", advice)


def api_filters(filters: Sequence[str]) -> dict[str, Any]:
    """Convert filters from the command line's form, KEY=VALUE, to the API's."""
    grouped: dict[str, Any] = {}
    for key, _, value in (condition.partition("=") for condition in filters):
        grouped.setdefault(key, []).append(value)
    return grouped


def last_line(output: str) -> str:
    """Return the cause in a failed command's output, without Docker's pointers to its own help."""
    lines = [line for line in output.splitlines() if line.strip() and not _USAGE.match(line)]
    return _PREFIX.sub("", lines[-1]).strip() if lines else "no message"
