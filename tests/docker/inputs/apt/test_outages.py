"""An apt snapshot that answers 503."""

import pytest

from imgbuild.store.store import Store
from support import engines


@pytest.fixture
def deb(ws, docker, archive):
    """The release's one package, on a base whose own apt sources name the live archive."""
    source = f"deb [trusted=yes check-valid-until=no] {archive.live_url} bookworm main"
    steps = f"RUN rm -f /etc/apt/sources.list.d/* && echo '{source}' >/etc/apt/sources.list"
    ws.defaults["base"] = docker.derive(f"{ws.name}:base", f"FROM {engines.DEBIAN}\n{steps}")
    archive.release("tool")
    return archive.add("tool", "1.0", "usr/share/tool")


def test_a_snapshot_is_waited_for_as_it_asks_or_else_named(ws, archive, deb, waits):
    archive.refusals, archive.retry_after = 1000, "3600"
    advice = ws.check(code=3).about("apt")
    assert "503" in advice and "Try again in 3600 s" in advice and "'apt.snapshot'" in advice
    assert archive.url.split("/")[2] in advice and "Check the network" not in advice
    archive.refusals, archive.retry_after = 1, "45"
    ws.check()
    assert waits == [45]


def test_locked_packages_come_from_the_live_archive_if_they_have_their_hash(ws, archive, deb):
    ws.run("lock", "r1")
    stored = Store().path(ws.lock()["apt"]["packages"]["tool"]["sha256"])
    archive.refusals = 1000
    assert "came from the live archive" in ws.run("fetch", "r1").err
    assert stored.read_bytes() == deb.read_bytes()

    stored.unlink()
    archive.retry_after = "3600"
    archive.entries.clear()
    archive.add("tool", "1.0", "usr/share/other")
    error = ws.run("fetch", "r1", code=3).err
    assert "503" in error and "does not have the SHA-256" in error and not stored.exists()
