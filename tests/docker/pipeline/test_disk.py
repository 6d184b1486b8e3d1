"""The disk that a build needs is known before it starts."""

import os
import zipfile

import pytest

from imgbuild.pipeline import disk
from imgbuild.store.store import Store, mark_intact
from support import engines, projects
from support.index import wheel

MIB = 1 << 20


@pytest.mark.parametrize("store", ["classic", "containerd"])
def test_the_estimate_covers_what_a_wheel_takes(
    ws, docker, app, index, new_engine, monkeypatch, store
):
    engine = new_engine(store)
    docker.give(engines.PYTHON_BASE, engine)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    ws.defaults["base"] = engines.PYTHON_BASE
    # Like a CUDA library, it unpacks to about three times its size.
    name, plain = wheel("big", "1.0", {"big/data": os.urandom(25 * MIB) + bytes(50 * MIB)})
    with (
        zipfile.ZipFile(ws.write("plain.zip", plain)) as source,
        zipfile.ZipFile(ws.root / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed,
    ):
        for member in source.namelist():
            packed.writestr(member, source.read(member))
    index.add((name, (ws.root / name).read_bytes()))
    source = app()

    def build():
        """The bytes that were estimated, and those that the engine's disk has lost."""
        source.release(gates=projects.NO_GATES)
        estimates = []
        monkeypatch.setattr(disk, "check_disk", lambda needed, _: estimates.append(needed))
        before = os.statvfs(engine.home)
        ws.build()
        return estimates[0], (before.f_bfree - os.statvfs(engine.home).f_bfree) * before.f_frsize

    monkeypatch.setattr(disk, "_FOR_ANY_BUILD", 0)
    build()
    source.change({"pyproject.toml": projects.requiring("big", to_build=["big"])})
    estimated, used = build()
    assert used <= estimated <= 1.5 * used


def test_a_wheel_that_has_rotted_in_the_store_is_fetched_again(ws, docker, index):
    index.wheel("dep", "1.0")
    ws.release(python=projects.PYTHON | {"packages": ["dep"]}, gates=projects.NO_GATES)
    ws.run("fetch", "r1")
    stored = Store().path(ws.lock()["python"]["packages"]["dep"]["sha256"])
    stored.write_bytes(bytes(stored.stat().st_size))
    mark_intact(stored)
    assert "was damaged, and was deleted" in ws.build().err
    assert docker.shell(ws.tag, "python -c 'import dep; print(dep.VERSION)'") == "1.0"
