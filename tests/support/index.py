"""A package index on loopback, and real wheels and source distributions for it."""

import base64
import functools
import hashlib
import io
import json
import re
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler
from importlib import metadata

from support.servers import serve

UV_IN_BASE = "/usr/libexec/uv"


def wheel(name, version, files=None, requires=(), tag="py3-none-any", programs=()):
    stem = f"{name.replace('-', '_')}-{version}"
    files = (
        {f"{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\n"}
        if files is None
        else dict(files)
    )
    needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
    files[f"{stem}.dist-info/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
    )
    files[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    content, record = io.BytesIO(), f"{stem}.dist-info/RECORD,,\n"
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            data = text if isinstance(text, bytes) else text.encode()
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f'"{path}",sha256={digest},{len(data)}\n'
            member = zipfile.ZipInfo(path)
            if path in programs:
                member.external_attr = 0o100755 << 16
            archive.writestr(member, data)
        archive.writestr(zipfile.ZipInfo(f"{stem}.dist-info/RECORD"), record)
    return f"{stem}-{tag}.whl", content.getvalue()


def sdist(name, version, files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", content.getvalue()


def locked(ws, group="run"):
    """Lock the release, and return the version of each package in a group."""
    ws.run("lock", "r1")
    packages = ws.lock()["python"]["packages"]
    return {name: pin["version"] for name, pin in packages.items() if group in pin["groups"]}


@functools.cache
def real_tools():
    """Wheels of the uv and setuptools that are installed here, to save a download.

    Each test would download, hash and unpack 40 MB of uv. So the main base and `PYTHON_BASE` hold
    the program, and this wheel only starts it.
    """
    found = metadata.distribution("setuptools")
    unused = re.compile(r"\.(pyc|exe)$|^[^/]*\.dist-info/|/tests/")
    files = {str(file): file.read_binary() for file in found.files if not unused.search(str(file))}
    files[f"setuptools-{found.version}.dist-info/entry_points.txt"] = found.read_text(
        "entry_points.txt"
    )
    version = metadata.version("uv")
    starter = {f"uv-{version}.data/scripts/uv": f'#!/bin/sh\nexec {UV_IN_BASE} "$@"\n'}
    return [wheel("uv", version, starter), wheel("setuptools", found.version, files)]


class Index:
    def __init__(self, stack):
        self.files = {}
        self.uploaded = {}
        self.mishaps = {}  # For a file, what happens at each of its next downloads.
        self.downloads = []
        self.password = None
        self.asked = set()  # The projects whose pages were asked for.
        self.throttled = {}  # For "simple" or "files", how many requests are answered with 429.
        self.speaks_json = True
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                _, kind, name = self.path.rstrip("/").split("/", 2)
                login = base64.b64encode(f"user:{index.password}".encode()).decode()
                if index.password and self.headers.get("Authorization") != f"Basic {login}":
                    self.reply(401, b"", {"WWW-Authenticate": 'Basic realm="index"'})
                elif index.throttled.get(kind):
                    index.throttled[kind] -= 1
                    self.reply(429, b"", {"Retry-After": 3})
                elif kind == "simple":
                    index.asked.add(name)
                    as_json = index.speaks_json and "json" in self.headers.get("Accept", "")
                    self.reply(*index.page(name, as_json))
                else:
                    self.download(name.replace("%2B", "+"))

            def download(self, name):
                content, wanted = index.files[name], self.headers.get("Range")
                index.downloads.append((name, wanted))
                mishap = (index.mishaps.get(name) or [None]).pop(0)
                start, end = re.findall(r"=(\d*)-(\d*)", wanted or "=0-")[0]
                part = content[int(start or 0) : int(end) + 1 if end else None]
                if mishap == "503":
                    self.reply(503, b"")
                elif mishap == "silence":
                    self.rfile.read(1)  # Until the client hangs up.
                elif mishap == "other bytes":
                    self.reply(200, content[::-1])
                else:
                    sent = part[: len(part) // 2] if mishap == "cut short" else part
                    self.reply(206 if wanted else 200, sent, {"Content-Length": len(part)})

            def reply(self, status, body, headers=None):
                self.send_response(status)
                for header in ({"Content-Length": len(body)} | (headers or {})).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            def do_HEAD(self):
                self.reply(200, b"")

        self.url = f"http://{stack.enter_context(serve(Handler))}/simple"

    def add(self, file, uploaded="2026-01-01"):
        self.files[file[0]], self.uploaded[file[0]] = file[1], uploaded
        return file[0]

    def wheel(self, *arguments, uploaded="2026-01-01", **options):
        return self.add(wheel(*arguments, **options), uploaded)

    def page(self, project, as_json):
        names = [name for name in self.files if name.partition("-")[0].replace("_", "-") == project]
        if not names:
            return 404, b""
        if not as_json:
            links = "".join(f'<a href="../../files/{name}">{name}</a>' for name in names)
            return 200, links.encode(), {"Content-Type": "text/html"}
        files = [
            {"filename": name, "url": f"../../files/{name}", "size": len(self.files[name])}
            | {"hashes": {"sha256": hashlib.sha256(self.files[name]).hexdigest()}}
            | ({"upload-time": f"{self.uploaded[name]}T12:00:00Z"} if self.uploaded[name] else {})
            for name in names
        ]
        body = json.dumps({"meta": {"api-version": "1.1"}, "name": project, "files": files})
        return 200, body.encode(), {"Content-Type": "application/vnd.pypi.simple.v1+json"}
