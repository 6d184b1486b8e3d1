"""The Docker SDK, connected through `docker system dial-stdio`.

So the `docker` command alone chooses the endpoint, and deals with contexts, TLS and ssh. The SDK is
slow to import, and this module is imported only when an engine is first asked something.
"""

import json
import select
import socket
import tempfile
import time
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from subprocess import Popen
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError
from docker.utils.config import load_general_config
from requests import RequestException

from imgbuild.core import process, retry
from imgbuild.core.display import redact
from imgbuild.core.interrupts import uninterrupted
from imgbuild.engine.errors import Frozen
from imgbuild.engine.watchdog import CHECK_EVERY, Watchdog

__all__ = ["APIError", "Client", "RequestException"]

_LONGEST_IDLE = 60  # Seconds. A router may drop an idle connection and tell neither end.
_NO_CONTAINER = json.dumps({"label": ["imgbuild.no-such-label"]})


class Client(docker.APIClient):
    def __init__(self, engine_name: str, command: process.Command, env: Mapping[str, str]) -> None:
        # The SDK's constructor would choose an endpoint itself. It also parses the registry
        # logins, which are not needed, and fails on some that `docker` accepts.
        requests.Session.__init__(self)
        self.engine_name = engine_name
        self.command = command
        self.env = env
        self.trust_env = False
        self.base_url = "http://docker"
        self.timeout = retry.SLOWEST_CALL
        self._version = ""
        self._general_configs = load_general_config()
        self.stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        weakref.finalize(self, self.stderr.close)
        # With a weak reference, the connections close as soon as the client is dropped.
        self.mount(self.base_url, _Adapter(weakref.proxy(self)))

    def handshake(self, timeout: float) -> None:
        """Learn the engine's version of the API, unless it is known."""
        if self._version:
            return
        answer = self._ask("/_ping", timeout)
        if not answer.ok or "Api-Version" not in answer.headers:
            raise RequestException(f"it is not a Docker engine: HTTP status {answer.status_code}")
        self._version = answer.headers["Api-Version"]

    def ask_quick_question(self, timeout: float) -> None:
        """Raise unless the engine lists its containers. A frozen one may still answer a ping.

        No container matches, so the answer needs no image, and none of the locks that a long
        load or deletion holds.
        """
        self.handshake(timeout)
        self._ask(f"/v{self._version}/containers/json", timeout, filters=_NO_CONTAINER)

    def answers_within(self, timeout: float) -> bool:
        try:
            self.ask_quick_question(timeout)
        except (Frozen, RequestException):
            return False
        return True

    def cause(self, error: RequestException) -> str:
        """Return why the connection failed. `docker` prints more detail than the SDK has."""
        self.stderr.seek(0)
        output = redact(self.stderr.read().decode(errors="replace")).strip()
        self.stderr.truncate(0)
        is_lost = isinstance(error, requests.ConnectionError)
        return output or ("the connection was closed" if is_lost else str(error))

    def _ask(self, path: str, timeout: float, **query: str) -> requests.Response:
        headers = self._general_configs.get("HttpHeaders")
        return self.get(self.base_url + path, params=query, headers=headers, timeout=timeout)


class _WatchedSocket(socket.socket):
    """While this waits for an answer, it notices an interrupt and a frozen engine."""

    client: Client

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        timeout = self.gettimeout() or retry.SLOWEST_CALL  # The SDK removes it from a stream.
        deadline = time.monotonic() + timeout
        watchdog = Watchdog(self.client.engine_name, self.client.answers_within)
        readable = select.poll()
        readable.register(self, select.POLLIN)
        while not readable.poll(CHECK_EVERY * 1000):
            process.check_interrupt()
            if time.monotonic() > deadline:
                raise Frozen(self.client.engine_name, timeout)
            if timeout > retry.busy_silence_limit():  # Not so for the watchdog's own question.
                watchdog.check()
        return super().recv_into(*arguments, **options)


class _Connection(urllib3.connection.HTTPConnection):
    """A connection whose other end is the input and output of a `docker` process."""

    def __init__(self, client: Client, **options: Any) -> None:
        super().__init__(**options)
        self._client = client
        self._opened = ExitStack()
        self._last_used = time.monotonic()
        weakref.finalize(self, self._opened.close)

    def connect(self) -> None:
        process.check_interrupt()
        watched = self._opened.enter_context(_WatchedSocket(fileno=self._dial().detach()))
        watched.client = self._client
        self.sock = watched

    @uninterrupted()  # So an interrupt spares the process, which the clean-up may need.
    def _dial(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            spawned = process.spawn(
                [*self._client.command, "system", "dial-stdio"],
                env=self._client.env,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._client.stderr,
                detached=True,
            )
            self._opened.callback(_end_connection, self._opened.enter_context(spawned))
        return ours

    def request(self, *arguments: Any, **options: Any) -> None:
        self._last_used = time.monotonic()
        super().request(*arguments, **options)

    @property
    def is_connected(self) -> bool:
        return time.monotonic() - self._last_used < _LONGEST_IDLE and super().is_connected

    def close(self) -> None:
        super().close()
        self._opened.close()


def _end_connection(child: "Popen[bytes]") -> None:
    """Let `docker` finish writing its error. With a frozen engine it would not end by itself."""
    process.wait_for_exit(child, 1)
    process.kill(child)


class _Adapter(requests.adapters.HTTPAdapter):
    def __init__(self, client: Client) -> None:
        super().__init__()
        self._pool = urllib3.HTTPConnectionPool("docker", maxsize=4)
        self._pool.ConnectionCls = partial(_Connection, client)  # type: ignore[assignment]

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> urllib3.HTTPConnectionPool:
        return self._pool
