"""An engine and a registry on loopback that freeze, stall or throttle when they are told to."""

import io
import json
import os
import tarfile
import threading
import time
from hashlib import sha256
from http.server import BaseHTTPRequestHandler

from support.servers import serve


class Replying(BaseHTTPRequestHandler):
    # containerd tries TLS first, and falls back to HTTP only if the refusal has a status line.
    default_request_version = "HTTP/1.0"

    def reply(self, status, body, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(content)}
        for header in (usual | (headers or {})).items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


class FakeEngine:
    """It answers the ping and the list of containers. Any other request is work, which is silent.

    While `is_frozen`, it answers only the ping. Otherwise work ends after `questions_per_work`
    lists, so that it lasts longer than the limit on silence without any test reading a clock.
    """

    def __init__(self, stack):
        self.is_frozen = False
        self.questions_per_work = 6
        self.work = []
        self._questions = threading.Semaphore(0)
        self._is_over = threading.Event()
        engine = self

        class Handler(Replying):
            protocol_version = "HTTP/1.1"

            def answer(self):
                if self.path.endswith("/_ping"):
                    self.reply(200, b"OK", {"Api-Version": "1.45"})
                elif "/containers/json" in self.path:
                    if engine.is_frozen:
                        engine._is_over.wait()
                    engine._questions.release()
                    self.reply(200, [])
                else:
                    engine.work.append(self.path)
                    for _ in range(engine.questions_per_work):
                        engine._questions.acquire()
                    self.close_connection = True
                    self.reply(200, _layer(b"saved") if "/images/get" in self.path else {})

            do_HEAD = do_GET = do_POST = do_DELETE = answer  # noqa: N815

        self.host = f"tcp://{stack.enter_context(serve(Handler))}"
        stack.callback(self._is_over.set)
        stack.callback(self._questions.release, 1000)


class FakeRegistry:
    """Serves one new image, with one layer, under any name."""

    def __init__(self, stack):
        self.is_throttling = False
        self.mishap = None  # "stall" or "trickle", for the layer.
        layer = _layer(os.urandom(12 << 20))
        rootfs = {"type": "layers", "diff_ids": [_digest(layer)]}
        config = json.dumps({"architecture": "amd64", "os": "linux", "rootfs": rootfs}).encode()
        kind = "application/vnd.oci.image"
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{kind}.manifest.v1+json",
            "config": _descriptor(f"{kind}.config.v1+json", config),
            "layers": [_descriptor(f"{kind}.layer.v1.tar", layer)],
        }
        is_over = threading.Event()
        registry = self

        class Handler(Replying):
            def do_GET(self):
                if "/manifests/" in self.path and registry.is_throttling:
                    error = {"code": "TOOMANYREQUESTS", "message": "You have reached your limit."}
                    self.reply(429, {"errors": [error]})
                elif "/manifests/" in self.path:
                    content = json.dumps(manifest).encode()
                    headers = {"Docker-Content-Digest": _digest(content)}
                    self.reply(200, content, headers | {"Content-Type": manifest["mediaType"]})
                elif self.path.endswith(_digest(layer)):
                    self.send_layer()
                else:
                    self.reply(200, config if "/blobs/" in self.path else {})

            def send_layer(self):
                self.send_response(200)
                self.send_header("Content-Length", len(layer))
                self.end_headers()
                for start in range(0, len(layer), 1 << 20):
                    self.wfile.write(layer[start : start + (1 << 20)])
                    if registry.mishap == "stall":
                        is_over.wait()
                    elif registry.mishap == "trickle":
                        time.sleep(0.4)

            do_HEAD = do_GET  # noqa: N815

        self.address = stack.enter_context(serve(Handler))
        self.reference = f"{self.address}/image:1"
        stack.callback(is_over.set)


def _layer(content):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        member = tarfile.TarInfo("file")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _digest(content):
    return f"sha256:{sha256(content).hexdigest()}"


def _descriptor(kind, content):
    return {"mediaType": kind, "digest": _digest(content), "size": len(content)}
