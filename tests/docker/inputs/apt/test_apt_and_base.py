import hashlib
import json

from support import engines


def test_a_snapshot_replaces_the_bases_apt_sources(ws, docker, archive):
    archive.add("tool", "1:1.0+b1", "usr/share/tool", "libtool1")
    archive.add("libtool1", "2.0", "usr/share/libtool")
    archive.release("tool", "nano", "absent")
    said = ws.check(code=1).about("apt")
    assert "nano" in said and "Unable to locate package absent" in said


def test_a_snapshots_packages_install_offline(ws, docker, archive):
    debs = [
        archive.add("tool", "1:1.0+b1", "usr/share/tool", "libtool1"),
        archive.add("libtool1", "2.0", "usr/share/libtool"),
    ]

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


def test_a_base_of_another_platform_is_refused_before_any_pull(ws, docker, registry):
    base = docker.derive(f"{registry}/base:1", f"FROM {engines.DEBIAN}\nENV FOR={ws.name}")
    digest = docker("push", base).split()[-3]
    docker("rmi", base)
    native = docker("version", "--format={{.Server.Arch}}")
    for reference in (base, f"{base}@{digest}"):
        ws.release(base=reference, platform={"amd64": "arm64", "arm64": "amd64"}[native])
        assert f"exists only for linux/{native}" in ws.build(code=1).about("base")
    assert docker.inspect(f"{base}@{digest}") is None


def test_a_base_tag_is_pinned_by_digest(ws, docker, registry):
    base = docker.derive(f"{registry}/base:1", f"FROM {engines.DEBIAN}\nENV FOR={ws.name}")
    digest = docker("push", base).split()[-3]
    docker("rmi", base)

    ws.release(base=base)
    ws.build()
    assert ws.lock()["base"] == {"image": base, "digest": digest.removeprefix("sha256:")}

    # One that has been pulled by its tag gets the same pin.
    docker("pull", base)
    assert "is up to date" in ws.run("lock", "r1", "--update", "base").out


def test_a_libc_that_only_the_compiler_gets_is_a_warning(ws, docker):
    ws.release(apt={"build": ["libc6-dbg", "zlib1g-dev"], "run": ["zlib1g-dev"]})
    ws.run("lock", "r1")
    said = ws.check().about("apt")
    assert "ok: upgrades zlib1g of the base" in said
    assert "warning: 'apt.build' upgrades libc-bin, libc-dev-bin, libc6, libc6-dev " in said

    earlier = ws.lock()
    del earlier["apt"]["build_replaces"]
    ws.write("versions/r1.lock.json", json.dumps(earlier))
    said = ws.run("check", "r1", "--locked", "--json").about("apt")
    assert "'apt.build' upgrades libc6 of the base for the compiler only" in said
