"""Several commands gate one image at the same time."""

import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

from imgbuild.engine.client import Engine
from imgbuild.gating.reports import write_reports
from imgbuild.image import jit
from imgbuild.image.receipt import Receipt
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store
from support import engines
from support.servers import wait_until


def test_a_build_gets_no_tag_if_its_gate_fails_in_another_run_meanwhile(ws, docker, stack):
    run = "test ! -e /host/break; touch /tmp/waiting; until test -e /host/go; do sleep 0.1; done"
    gate = {"args": {"run": run}, "mounts": {"/host": "host"}}
    ws.write("host/notes", "")
    ws.release(base=engines.PYTHON_BASE, gates={"command": gate})
    build = ws.start("build", "r1", "--json")
    stack.callback(build.kill)

    def is_waiting():
        ours = docker("ps", "--quiet", "--filter=volume=/host")
        tests = (docker.attempt("exec", one, "test", "-e", "/tmp/waiting") for one in ours.split())
        return any(test.returncode == 0 for test in tests)

    wait_until(is_waiting, "the build's gate")
    ws.write("host/break", "")
    failure = ws.run("verify", "r1", "--json", code=1).gates["command"]
    ws.write("host/go", "")
    ran = ws.finish(build)
    assert (ran.code, ran.json["tags"]) == (1, [])
    assert "failed on this image in another run" in ran.gates["command"]["detail"]
    assert "exited with status 1" in ws.read(failure["log"])

    (ws.root / "host/break").unlink()
    assert ws.build().json["tags"]


def test_the_reports_are_of_one_run(ws):
    ws.release()
    recipe = load(Workspace(ws.root), "r1")

    def write(identity):
        receipt = Receipt(release="r1", identity=identity, gpu=None, gates=())
        write_reports(recipe, receipt, identity, Store())

    for turn in range(10):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(write, (f"run-{turn}-{number}" for number in range(8))))
        identity = json.loads(ws.read(".imgbuild/r1/receipt.json"))["identity"]
        assert ws.read(".imgbuild/r1/sbom.cdx.json") == identity
        assert f"`{identity}`" in ws.read(".imgbuild/r1/summary.md")


def test_two_runs_both_add_to_a_jit_cache(ws, docker):
    ws.release(base=engines.SHELL_BASE, jit={"caches": ["/jit"]})
    ws.build()
    engine, store = Engine(), Store()
    image = engine.image(ws.tag)
    with (
        jit.scratch_volume(engine, image, jit.scratch_name(), store, None) as first,
        jit.scratch_volume(engine, image, jit.scratch_name(), store, None) as second,
    ):
        for volume, name in ((first, "first"), (second, "second")):
            assert engine.run(image.id, ["touch", f"/jit/{name}"], volume.mounts).ok
            jit.keep(store, [volume], None)
    entry = jit.stored_cache(store, image, None)
    with tarfile.open(store.path(entry.sha256)) as cache:
        files = {member.name.rpartition("/")[2] for member in cache if member.isfile()}
    assert files == {"first", "second"}
