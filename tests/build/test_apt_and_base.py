import hashlib
import subprocess
from functools import partialmethod
from http.server import SimpleHTTPRequestHandler

import pytest

from support import engines
from support.servers import serve


class Archive:
    """A signed apt archive with one day's snapshot, on loopback."""

    def __init__(self, root, stack):
        self.root, self.day = root, root / "20260907T235959Z"
        (root / "keys").mkdir(mode=0o700, parents=True)
        stack.callback(subprocess.run, ["gpgconf", "--homedir", root / "keys", "--kill", "all"])
        self.gpg("--passphrase", "", "--quick-generate-key", "archive", "ed25519")

        class Files(SimpleHTTPRequestHandler):
            __init__ = partialmethod(SimpleHTTPRequestHandler.__init__, directory=root)

        self.url = f"http://{stack.enter_context(serve(Files))}/{{timestamp}}/"
        self.entries = []

    def gpg(self, *arguments):
        command = ["gpg", f"--homedir={self.root}/keys", "--batch", "--yes", "--quiet", *arguments]
        return subprocess.run(command, capture_output=True, check=True).stdout

    def add(self, name, version, file, depends=""):
        folder = self.root / f"{name}-{version}"
        deb = self.day / f"pool/{name}_{version.replace(':', '')}.deb"
        control = (
            f"Package: {name}\nVersion: {version}\n"
            "Architecture: all\nMaintainer: tests\nDescription: x\n"
        )
        control += f"Depends: {depends}\n" * bool(depends)
        for path, content in (
            (folder / "DEBIAN/control", control),
            (folder / file, version),
            (deb, ""),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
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


@pytest.fixture
def archive(ws, tmp_path, stack):
    made = Archive(tmp_path / "archive", stack)
    ws.write("versions/archive.asc", made.gpg("--armor", "--export"))
    made.release = lambda *run, **keys: ws.release(
        as_of="2026-09-07",
        apt={"snapshot": made.url, "key": "archive.asc", "run": list(run)},
        **keys,
    )
    return made


def test_a_snapshot_replaces_the_bases_sources_and_its_packages_install_offline(
    ws, docker, archive
):
    debs = [
        archive.add("tool", "1:1.0+b1", "usr/share/tool", "libtool1"),
        archive.add("libtool1", "2.0", "usr/share/libtool"),
    ]
    archive.release("tool", "nano", "absent")
    said = ws.check(code=1).about("apt")
    assert "nano" in said and "Unable to locate package absent" in said

    archive.release("tool")
    ws.run("fetch", "r1")
    assert [pin["sha256"] for pin in ws.lock()["apt"]["packages"].values()] == [
        hashlib.sha256(d.read_bytes()).hexdigest() for d in debs[::-1]
    ]
    assert "127.0.0.1" not in ws.read("versions/r1.lock.json")
    for deb in debs:
        deb.unlink()
    ws.build("--offline")
    shown = docker.shell(ws.tag, "cat /usr/share/libtool; dpkg-query --show tool")
    assert shown == "2.0tool\t1:1.0+b1"


def test_an_archive_with_other_bytes_is_refused(ws, docker, archive):
    archive.add("tool", "1.0", "usr/share/tool")
    archive.release("tool")
    ws.run("lock", "r1")
    archive.entries.clear()
    archive.add("tool", "1.0", "usr/share/other")
    assert "does not have the SHA-256" in ws.run("fetch", "r1", code=1).err


def test_an_upgrade_of_the_base_deletes_its_old_files_and_is_mentioned(ws, docker, archive):
    old = archive.add("libtool1", "1.0", "usr/share/old")
    (old.parent / "Dockerfile").write_text(
        f"FROM {engines.DEBIAN}\nCOPY {old.name} /tmp\nRUN --network=none dpkg -i /tmp/*.deb"
    )
    docker("buildx", "build", f"--tag={ws.name}:base", old.parent)
    archive.add("libtool1", "2.0", "usr/share/new")
    archive.add("tool", "1.0", "usr/share/tool", "libtool1 (>= 2)")
    archive.release("tool", base=f"{ws.name}:base")
    assert "upgrades libtool1 of the base" in ws.build().err
    assert docker.shell(ws.tag, "ls /usr/share | grep -xE 'old|new'") == "new"


def test_a_tag_is_pinned_by_digest_and_another_platform_is_said_before_any_pull(
    ws, docker, registry
):
    """K7"""
    base = docker.derive(f"{registry}/base:1", f"FROM {engines.DEBIAN}\nENV FOR={ws.name}")
    digest = docker("push", base).split()[-3]
    docker("rmi", base)
    native = docker("version", "--format={{.Server.Arch}}")
    for reference in (base, f"{base}@{digest}"):
        ws.release(base=reference, platform={"amd64": "arm64", "arm64": "amd64"}[native])
        assert f"exists only for linux/{native}" in ws.build(code=1).about("base")
    assert docker.inspect(f"{base}@{digest}") is None

    ws.release(base=base)
    ws.build()
    assert ws.lock()["base"] == {"image": base, "digest": digest.removeprefix("sha256:")}

    # One that has been pulled by its tag gets the same pin.
    docker("pull", base)
    assert "is up to date" in ws.run("lock", "r1", "--update", "base").out
