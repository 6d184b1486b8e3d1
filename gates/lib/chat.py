"""An OpenAI-compatible server that a gate starts on its container's loopback, or is given."""

import json
import os
import re
import subprocess
import tempfile
import textwrap
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gates.lib import api_keys, ports
from gates.lib.output import MAX_SEARCHED, MAX_TAIL, read_tail
from gates.lib.probe import OPTIMIZE, Failed, keep_secret


class Unauthorized(RuntimeError):
    """The server wants a key, or another one."""


class _SendKey(urllib.request.BaseHandler):
    """Adds the key to requests for one server. A redirect to any other does not get it."""

    def __init__(self, url: str, key: str) -> None:
        self._url = url
        self._key = key

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if self._key and request.full_url.startswith(f"{self._url}/"):
            request.add_unredirected_header("Authorization", f"Bearer {self._key}")
        return request

    https_request = http_request


class Reply(NamedTuple):
    content: str
    reasoning: str
    cut_off: bool


@dataclass
class Server:
    url: str
    log: Path | None = None
    key: str = field(default="", repr=False)
    own_keys: list[str] = field(default_factory=list, repr=False)
    """The keys that the server's processes were started with."""

    def request(self, path: str, body: dict[str, Any] | None = None) -> Any:
        data = json.dumps(body).encode() if body else None
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, data, headers)
        direct = urllib.request.ProxyHandler({})
        opener = urllib.request.build_opener(direct, _SendKey(self.url, self.key))
        try:
            with opener.open(request, timeout=None if body else 5) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            if error.code in (401, 403):
                raise self._unauthorized(error) from None
            raise

    def log_in(self, keys: Sequence[str]) -> None:
        """Take the first key that the server accepts, or else the last."""
        for key in keys:
            self.key = key
            with suppress(Unauthorized):
                with suppress(OSError):  # The requests that follow report any other trouble.
                    self.request("/v1/models")
                return

    def find_keys(self) -> None:
        for key in api_keys.in_processes():
            if key not in self.own_keys:
                keep_secret(key)
                self.own_keys.append(key)

    def _unauthorized(self, error: urllib.error.HTTPError) -> Unauthorized:
        if not error.url.startswith(f"{self.url}/"):
            host = urllib.parse.urlsplit(error.url).netloc
            return Unauthorized(
                f"the server redirects to {host}, which answered {error.code}. "
                "A key is sent only to the server that you name, so name that one"
            )
        cause = "refuses the API key" if self.key else "wants an API key"
        place = "the gate's 'env'" if self.log else "imgbuild's environment, or the gate's 'env'"
        advice = f"Set {api_keys.VARIABLE} in {place}"
        return Unauthorized(f"the server answered {error.code}: it {cause}. {advice}")

    def wait(self, process: "subprocess.Popen[bytes]", seconds: float) -> None:
        """Wait until the server answers. While loading, it returns 503 or refuses connections."""
        deadline = time.monotonic() + seconds
        while process.poll() is None:
            self.find_keys()  # The server may log its key, and then die.
            try:
                self.request("/v1/models")
            except Unauthorized:
                return
            except OSError as error:
                if getattr(error, "code", 503) != 503:
                    return
            else:
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"the server did not answer in {seconds:g} s")
            time.sleep(0.25)
        last = read_tail(self.log, MAX_TAIL).last_line() if self.log else ""
        status = process.returncode
        raise Failed(f"the server exited with status {status} as it started: {last}")

    def ask(self, prompt: str, settings: dict[str, Any]) -> Reply:
        body = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, **settings}
        try:
            choice = self.request("/v1/chat/completions", body)["choices"][0]
        except urllib.error.HTTPError as error:
            message = excerpt(error.read().decode(errors="replace"))
            raise Failed(f"the server answered {error.code}: {message}") from None
        except OSError as error:
            raise Failed(f"the server stopped answering: {error}") from None
        message = choice["message"]
        thoughts, _, content = (message.get("content") or "").rpartition("</think>")
        content, _, unfinished = content.partition("<think>")
        reasoning = message.get("reasoning_content") or message.get("reasoning")
        if (ending := choice.get("finish_reason")) in ("abort", "error"):
            raise Failed(f"the server ended the reply to {prompt!r} with '{ending}'")
        return Reply(
            content.strip(), (reasoning or thoughts + unfinished).strip(), ending == "length"
        )

    def output(self) -> str:
        """Return the server's log, in which each state of a progress bar is a line."""
        text = read_tail(self.log, MAX_SEARCHED).whole() if self.log else ""
        return re.sub(r"\r\n?", "\n", text)


def excerpt(text: str) -> str:
    """Return the start of a text in whole words, because half a key could not be hidden."""
    return textwrap.shorten(text, 300, break_long_words=False, break_on_hyphens=False)


@contextmanager
def serving(command: str, port: int, ready_within: float) -> Iterator[Server]:
    """Start a server, and yield it once it answers.

    Its output goes to the gate's log as it comes, so a timeout loses none of it.
    """
    ports.require_free(port)
    # The server is the thing under test, so it runs as it will in use.
    optimize = {"PYTHONOPTIMIZE": level} if (level := os.environ.get(OPTIMIZE)) else {}
    env = {**os.environ, **optimize}
    log = Path(tempfile.mkdtemp(), "server.log")
    with log.open("wb") as file:
        process = subprocess.Popen(["bash", "-c", command], env=env, stdout=file, stderr=file)
    follower = subprocess.Popen(["tail", "-n+1", "-f", "-s0.1", f"--pid={process.pid}", log])
    try:
        server = Server(f"http://127.0.0.1:{port}", log)
        server.wait(process, ready_within)
        ports.require_ours(port)
        server.find_keys()
        server.log_in(server.own_keys)
        yield server
        ports.require_ours(port)
    finally:
        process.kill()
        process.wait()
        follower.wait()
