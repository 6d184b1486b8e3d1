"""An apt archive of the tests' own."""

import hashlib
import subprocess
import tempfile
from functools import partialmethod
from http.server import SimpleHTTPRequestHandler

from support.servers import serve


class Archive:
    """A signed apt archive with one day's snapshot, on loopback."""

    def __init__(self, root, stack):
        self.root, self.day = root, root / "20260907T235959Z"
        root.mkdir(parents=True)
        # gpg puts sockets there, and a test's own folder is too long a path for one.
        self.keys = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.callback(subprocess.run, ["gpgconf", "--homedir", self.keys, "--kill", "all"])
        self.gpg("--passphrase", "", "--quick-generate-key", "archive", "ed25519")

        self.refusals = 0  # So many requests to the snapshot are answered with 503.
        self.retry_after = None
        archive = self

        class Files(SimpleHTTPRequestHandler):
            __init__ = partialmethod(SimpleHTTPRequestHandler.__init__, directory=root)

            def do_GET(self):
                if not archive.refusals or self.path.startswith("/live/"):
                    return super().do_GET()
                archive.refusals -= 1
                self.send_response(503)
                self.send_header("Content-Length", "0")
                if archive.retry_after:
                    self.send_header("Retry-After", archive.retry_after)
                return self.end_headers()

        self.url = f"http://{stack.enter_context(serve(Files))}/{{timestamp}}/"
        (root / "live").symlink_to(self.day)
        self.live_url = self.url.format(timestamp="live")
        self.entries = []

    def gpg(self, *arguments):
        command = ["gpg", f"--homedir={self.keys}", "--batch", "--yes", "--quiet", *arguments]
        return subprocess.run(command, capture_output=True, check=True).stdout

    def add(self, name, version, file, depends="", *, fill="", postinst=""):
        """The file holds the version. `fill` is a shell command that adds to the package's root."""
        folder = self.root / f"{name}-{version}"
        deb = self.day / f"pool/{name}_{version.replace(':', '')}.deb"
        control = (
            f"Package: {name}\nVersion: {version}\n"
            "Architecture: all\nMaintainer: tests\nDescription: x\n"
        )
        if depends:
            control += f"Depends: {depends}\n"
        for path, content in (
            (folder / "DEBIAN/control", control),
            (folder / "DEBIAN/postinst", f"#!/bin/bash -e\n{postinst}\n"),
            (folder / file, version),
            (deb, ""),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        subprocess.run(["sh", "-ec", f"chmod 755 DEBIAN/postinst\n{fill}"], cwd=folder, check=True)
        subprocess.run(
            ["dpkg-deb", "--root-owner-group", "--build", folder, deb],
            check=True,
            capture_output=True,
        )
        data = deb.read_bytes()
        self.entries.append(
            f"{control}Filename: pool/{deb.name}\nSize: {len(data)}\n"
            f"SHA256: {hashlib.sha256(data).hexdigest()}\n"
        )
        self._publish("\n".join(self.entries).encode())
        return deb

    def _publish(self, packages):
        suite = self.day / "dists/bookworm"
        arch = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        (suite / f"main/binary-{arch}").mkdir(parents=True, exist_ok=True)
        (suite / f"main/binary-{arch}/Packages").write_bytes(packages)
        listed = (
            f" {hashlib.sha256(packages).hexdigest()} {len(packages)} main/binary-{arch}/Packages"
        )
        head = (
            "Suite: bookworm\nDate: Thu, 01 Jan 2026 00:00:00 UTC\n"
            "Valid-Until: Fri, 02 Jan 2026 00:00:00 UTC\n"
        )
        (suite / "Release").write_text(
            f"{head}Architectures: {arch}\nComponents: main\nSHA256:\n{listed}\n"
        )
        self.gpg("--clearsign", "--output", suite / "InRelease", suite / "Release")
