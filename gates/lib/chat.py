"""An OpenAI-compatible server that a gate starts on its container's loopback, or is given."""

import json
import os
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gates.lib import ports
from gates.lib.probe import OPTIMIZE, Failed

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Reply(NamedTuple):
    content: str
    reasoning: str
    cut_off: bool

    @property
    def answer(self) -> str:
        """A server that takes the whole reply for reasoning leaves the content empty."""
        return self.content or self.reasoning


@dataclass
class Server:
    url: str
    log: Path | None = None

    def request(self, path: str, body: dict[str, Any] | None = None) -> Any:
        data = json.dumps(body).encode() if body else None
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, data, headers)
        with _DIRECT.open(request, timeout=None if body else 5) as response:
            return json.loads(response.read() or "null")

    def wait(self, process: "subprocess.Popen[bytes]", seconds: float) -> None:
        """Wait until the server answers. While loading, it returns 503 or refuses connections."""
        deadline = time.monotonic() + seconds
        while process.poll() is None:
            try:
                self.request("/v1/models")
            except OSError as error:
                if getattr(error, "code", 503) != 503:
                    return
            else:
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"the server did not answer in {seconds:g} s")
            time.sleep(0.25)
        last = self.output().strip().rpartition("\n")[2]
        status = process.returncode
        raise Failed(f"the server exited with status {status} as it started: {last}")

    def ask(self, prompt: str, settings: dict[str, Any]) -> Reply:
        body = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, **settings}
        try:
            choice = self.request("/v1/chat/completions", body)["choices"][0]
        except urllib.error.HTTPError as error:
            raise Failed(f"the server answered {error.code}: {error.read(300)!r}") from None
        except OSError as error:
            raise Failed(f"the server stopped answering: {error}") from None
        message = choice["message"]
        thoughts, _, content = (message.get("content") or "").rpartition("</think>")
        reasoning = message.get("reasoning_content") or message.get("reasoning") or thoughts
        return Reply(content.strip(), reasoning.strip(), choice.get("finish_reason") == "length")

    def output(self) -> str:
        return self.log.read_text(errors="replace") if self.log else ""


@contextmanager
def serving(command: str, port: int, ready_within: float) -> Iterator[Server]:
    """The server's output goes to the gate's log as it comes, so a timeout loses none of it."""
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
        yield server
        ports.require_ours(port)
    finally:
        process.kill()
        process.wait()
        follower.wait()
