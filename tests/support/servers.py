"""Servers on loopback that last as long as a block."""

import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serve(handler):
    quiet = type("Quiet", (handler,), {"log_message": lambda *_: None})
    server = ThreadingHTTPServer(("127.0.0.1", 0), quiet)
    server.handle_error = lambda *_: None  # Clients hang up on purpose.
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield f"127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def tcp_bridge(port, host):
    """The command that serves an engine's socket on a port.

    `docker run` closes its side first, and socat would then wait only half a second for output."""
    socket_path = host.removeprefix("unix://")
    return [
        "socat",
        "-t600",
        f"TCP-LISTEN:{port},bind=127.0.0.1,fork",
        f"UNIX-CONNECT:{socket_path}",
    ]


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)


@contextmanager
def daemon(command, port, **options):
    def listens():
        assert process.poll() is None, f"{command[0]} exited with status {process.returncode}"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
    try:
        wait_until(listens, command[0])
        yield process
    finally:
        process.terminate()
        process.wait()


class FileServer:
    def __init__(self, stack):
        self.files = {}
        self.requests = []
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                server.requests.append(self.path)
                content = server.files.get(self.path.partition("?")[0][1:])
                self.send_response(404 if content is None else 200)
                self.send_header("Content-Length", len(content or b""))
                self.end_headers()
                self.wfile.write(content or b"")

        self.url = f"http://{stack.enter_context(serve(Handler))}"

    def add(self, name, content):
        self.files[name] = content if isinstance(content, bytes) else content.encode()
        return f"{self.url}/{name}"
