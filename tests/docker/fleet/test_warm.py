"""JIT caches, from the gate that fills them to the nodes."""

import uuid

import pytest

from imgbuild.gating.gpu.access import Access
from imgbuild.image.receipt import Gpu
from imgbuild.store.compiled import jit_caches
from imgbuild.store.store import Store, mark_intact
from support import engines, projects

COMPILE = "mkdir -p ~/.cache/jit; cd ~/.cache/jit; "
COMPILE += "if [ ! -f kernel ]; then echo compiling; date +%N >kernel; fi"


@pytest.fixture
def release(ws, docker, index):
    index.wheel("torch", "1.0", {"torch.py": f"# {uuid.uuid4()}"})
    index.wheel("torch", "2.0")
    before = set(docker("volume", "ls", "--quiet").split())

    def write(torch="1.0", run=COMPILE, **keys):
        python = projects.PYTHON | {"packages": [f"torch=={torch}"]}
        gates = {"command": {"keep_jit": True, "args": {"run": run}}}
        ws.release(
            **{
                "base": engines.PYTHON_BASE,
                "python": python,
                "jit": {"caches": ["~/.cache/jit"]},
                "gates": gates,
            }
            | keys
        )

    write()
    yield write
    key = (
        docker.inspect(ws.tag)["Config"]["Labels"]["imgbuild.jit.key"]
        if docker.inspect(ws.tag)
        else ""
    )
    for volume in set(docker("volume", "ls", "--quiet").split()) - before:
        if key and key in volume:
            docker.attempt("volume", "rm", volume)


def start(engine, ws, mounts, command=COMPILE):
    return engine("run", "--rm", "--network=none", *mounts, ws.tag, "bash", "-c", command)


def warmth(ws):
    return [node["warm"] for node in ws.run("status", "r1", "--json").json["nodes"]]


@pytest.mark.parametrize(
    "user", [{}, {"user": "1000", "workdir": "/home/me", "env": {"HOME": "/home/me"}}]
)
def test_a_node_starts_warm_from_an_unchanged_image(ws, docker, release, nodes, user):
    release(gates={}, **user)
    identity = ws.build().json["identity"]
    assert "keep_jit" in ws.run("warm", "r1", code=2).err
    mounts = ws.run("warm", "r1", "--run", COMPILE, "--json").json["warm_mounts"]
    ws.run("sync", "r1", "--to", *(node.host for node in nodes))
    assert warmth(ws) == [True, True, True]
    described = f"{COMPILE}; touch new; stat --format=%y kernel"
    assert len({start(engine, ws, mounts, described) for engine in (docker, *nodes)}) == 1
    assert start(docker, ws, []) == "compiling" and ws.build().json["identity"] == identity


def test_another_jit_key_or_gpu_gets_no_cache(ws, release, nodes, monkeypatch):
    ws.build()
    gpu = Gpu(name="GB10", uuid="0", capability="12.1", driver="580")
    with monkeypatch.context() as patch:
        patch.setattr("imgbuild.fleet.warm.find_gpu", lambda *_: Access(gpu))
        assert "none were made on GB10" in ws.run("sync", "r1", "--to", nodes[0].host).err
    ws.run("sync", "r1", "--to", nodes[0].host)
    assert warmth(ws) == [True, True]

    release(torch="2.0", gates={})
    ws.build()
    ws.run("sync", "r1", "--to", nodes[0].host)
    assert warmth(ws) == [False, False]


def test_a_cache_in_use_or_damaged_is_not_installed(ws, release, nodes):
    node = nodes[0]
    ws.build()
    warmed = ws.run("warm", "r1", "--json").json
    assert warmed["ran"] == []
    mounts = warmed["warm_mounts"]
    ws.run("sync", "r1", "--to", node.host)
    node("run", "--detach", "--name=serving", "--network=none", *mounts, ws.tag, "sleep", "600")

    ws.run("warm", "r1", "--run", "touch ~/.cache/jit/more")
    assert "since serving is using them" in ws.run("sync", "r1", "--to", node.host).err
    assert node("exec", "serving", "ls", "/root/.cache/jit") == "kernel"
    node("rm", "--force", "serving")

    path = Store().path(jit_caches(Store()).entries()[0].sha256)
    whole = path.read_bytes()
    for content, listed in ((whole[:2000], "kernel"), (whole, "kernel\nmore")):
        path.write_bytes(content)
        mark_intact(path)
        ws.run("sync", "r1", "--to", node.host)
        assert start(node, ws, mounts, "ls ~/.cache/jit") == listed


def test_a_gate_compiles_again_after_its_kernels_source_has_changed(ws, release):
    run = "mkdir -p ~/.cache/jit; cd ~/.cache/jit; test -f kernel || cp /kernel .; grep good kernel"
    release(run=run, files={"/kernel": "kernel"})
    ws.write("versions/kernel", "good")
    ws.build()
    ws.write("versions/kernel", "broken")
    assert ws.build(code=1).gates["command"]["state"] == "fail"


def test_a_failed_gate_or_a_trial_leaves_no_cache(ws, release):
    release(run=f"{COMPILE}; false")
    ws.build(code=1)
    release()
    ws.run("try", "r1")
    assert jit_caches(Store()).entries() == []


def test_a_gate_that_fails_in_warm_keeps_the_image_from_the_nodes(ws, release, nodes):
    ws.write("mounted/ready", "")
    gate = {"keep_jit": True, "mounts": {"/m": "mounted"}, "args": {"run": f"{COMPILE}; cat /m/*"}}
    release(gates={"command": gate})
    ws.build()
    (ws.root / "mounted/ready").unlink()
    ws.run("warm", "r1", "--again", code=1)
    assert "failed the gate command" in ws.run("sync", "r1", "--to", nodes[0].host, code=1).err


def test_an_image_does_not_share_the_caches_of_its_base(ws, release):
    [of_base] = ws.build().json["jit_mounts"]
    ws.write("versions/kernel", "changed")
    ws.release("r2", base=ws.tag, files={"/kernel": "kernel"}, gates=projects.NO_GATES)
    [own] = ws.build(release="r2").json["jit_mounts"]
    assert own != of_base
