"""The Docker SDK, connected through `docker system dial-stdio`.

So the `docker` command alone chooses the endpoint, and deals with contexts, TLS and ssh. The SDK is
slow to import, and this module is imported only when an engine is first asked something.
"""

import socket
import tempfile
import time
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import docker
import requests
import urllib3
from docker.errors import APIError
from docker.utils.config import load_general_config
from requests import RequestException

from imgbuild.core import process
from imgbuild.core.display import redact

__all__ = ["APIError", "Client", "RequestException"]

_SLOWEST_CALL = 600  # Seconds. Deleting a large image takes minutes.
_LONGEST_IDLE = 60  # Seconds. A router may drop an idle connection and tell neither end.


class Client(docker.APIClient):
    def __init__(self, command: process.Command, env: Mapping[str, str]) -> None:
        # The SDK's constructor would choose an endpoint itself. It also parses the registry
        # logins, which are not needed, and fails on some that `docker` accepts.
        requests.Session.__init__(self)
        self.trust_env = False
        self.base_url = "http://docker"
        self.timeout = _SLOWEST_CALL
        self._general_configs = load_general_config()
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        weakref.finalize(self, self._stderr.close)
        self.mount(self.base_url, _Adapter([*command, "system", "dial-stdio"], env, self._stderr))

    def handshake(self) -> None:
        """Check that the engine answers in time, and take its version of the API."""
        headers = self._general_configs.get("HttpHeaders")
        timeout = process.network_timeout()
        answer = self.get(f"{self.base_url}/_ping", headers=headers, timeout=timeout)
        if not answer.ok or "Api-Version" not in answer.headers:
            raise RequestException(f"it is not a Docker engine: HTTP status {answer.status_code}")
        self._version = answer.headers["Api-Version"]

    def cause(self, error: RequestException) -> str:
        """Why the connection failed. The `docker` command's stderr has more detail than the SDK."""
        self._stderr.seek(0)
        said = redact(self._stderr.read().decode(errors="replace")).strip()
        self._stderr.truncate(0)
        if isinstance(error, requests.Timeout):
            return "it timed out"
        is_lost = isinstance(error, requests.ConnectionError)
        return said or ("the connection was closed" if is_lost else str(error))


class _Connection(urllib3.connection.HTTPConnection):
    """A socket whose other end is a process's input and output."""

    def __init__(
        self, command: process.Command, env: Mapping[str, str], stderr: IO[bytes], **options: Any
    ) -> None:
        super().__init__(**options)
        self._spawn = partial(process.spawn, command, env=env, stderr=stderr, detached=True)
        self._opened = ExitStack()
        self._last_used = time.monotonic()
        weakref.finalize(self, self._opened.close)

    def connect(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            spawned = self._spawn(stdin=theirs.fileno(), stdout=theirs.fileno())
            # The process exits when its input closes, and may still be writing an error.
            self._opened.callback(process.wait_for_exit, self._opened.enter_context(spawned), 1)
        self.sock = self._opened.enter_context(ours)

    def request(self, *arguments: Any, **options: Any) -> None:
        self._last_used = time.monotonic()
        super().request(*arguments, **options)

    @property
    def is_connected(self) -> bool:
        return time.monotonic() - self._last_used < _LONGEST_IDLE and super().is_connected

    def close(self) -> None:
        super().close()
        self._opened.close()


class _Adapter(requests.adapters.HTTPAdapter):
    def __init__(self, command: process.Command, env: Mapping[str, str], stderr: IO[bytes]) -> None:
        super().__init__()
        self._pool = urllib3.HTTPConnectionPool("docker", maxsize=4)
        self._pool.ConnectionCls = partial(_Connection, command, env, stderr)  # type: ignore[assignment]

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> urllib3.HTTPConnectionPool:
        return self._pool
