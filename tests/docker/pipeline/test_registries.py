"""Bases that come from a registry, and images that go to one, on both of Docker's stores."""

import re
from hashlib import sha256

import pytest

from imgbuild.engine import transfer
from imgbuild.engine.image import Image
from imgbuild.store.store import Store
from support import engines, projects
from support.registry import digest_of, manifest_of, publish_for_platforms, registry, tags_in


@pytest.fixture(scope="module")
def small_base(main_engine):
    """The repository of a base with gzipped layers, under the tag 1."""
    with registry(engines.CACHE / "registry") as address:
        repository = f"{address}/debian"
        main_engine("tag", engines.SHELL_BASE, f"{repository}:1")
        main_engine("push", f"{repository}:1")
        main_engine("rmi", f"{repository}:1")
        yield repository


@pytest.fixture
def pinned(small_base):
    return f"{small_base}@{digest_of(small_base, '1')}"


def sync(ws, *nodes):
    ran = ws.run("sync", "r1", "--to", *(node.host for node in nodes), "--json")
    return ran, [node["sent"] for node in ran.json["nodes"]]


def test_a_node_that_has_pulled_the_base_is_sent_only_the_rest(
    ws, docker, commands, pinned, new_engine, monkeypatch
):
    nodes = new_engine("containerd"), new_engine("containerd", "26")
    for node in nodes:
        node("pull", pinned)
    for content, reads in (("one", True), ("two", False)):
        commands(f"echo {content} >$OUT/version", base=pinned, gates=projects.NO_GATES)
        ws.build()
        ran, sent = sync(ws, *nodes)
        assert all(0 < count < 100_000 for count in sent), ran
        assert ("read the layers" in ran.err) == reads
        assert [node.shell(ws.tag, "cat /version") for node in nodes] == [content] * 2

    # The copy is whole: it outlives the base, and can be passed on.
    nodes[0]("rmi", pinned)
    monkeypatch.setenv("DOCKER_HOST", nodes[0].host)
    last = new_engine("classic", "26")
    sync(ws, last)
    assert last.shell(ws.tag, "cat /version") == "two"


def test_a_node_that_cannot_use_its_layers_is_sent_them_all(
    ws, docker, commands, pinned, new_engine
):
    node = new_engine("containerd")
    node("pull", pinned)
    base = node.inspect(pinned)
    not_held = [(layer.removeprefix("sha256:"), 0, "") for layer in base["RootFS"]["Layers"]]
    Store().remember(
        transfer._STORED_LAYERS, [base["Id"], f"linux/{base['Architecture']}"], not_held
    )
    commands("echo one >$OUT/version", base=pinned, gates=projects.NO_GATES)
    ws.build()
    ran, [sent] = sync(ws, node)
    assert "could not use the layers that it has" in ran.err and sent > 10 << 20
    assert node.shell(ws.tag, "cat /version") == "one"


@pytest.mark.parametrize("store", ["classic", "containerd"])
def test_one_digest_is_the_base_of_two_platforms_on_one_engine(
    ws, docker, small_base, new_engine, monkeypatch, store
):
    base = f"{small_base}@{publish_for_platforms(small_base, '1', ['amd64', 'arm64'])}"
    engine = new_engine(store)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    engine("pull", "--platform=linux/arm64", base)
    builds = [("arm64", ()), ("amd64", ()), ("arm64", ()), ("amd64", ["--offline"])]
    for number, (arch, options) in enumerate([*builds, ("arm64", ["--offline"])]):
        ws.release(base=base, platform=arch, env={"BUILD": str(number)})
        ws.build(*options)
        built = engine.inspect(ws.tag)
        assert built["Architecture"] == arch and f"FOR={arch}" in built["Config"]["Env"]


def test_the_base_of_an_older_bundle_is_found_offline(ws, docker, stack):
    """Its alias has no platform."""
    digest = sha256(ws.name.encode()).hexdigest()
    docker("tag", engines.SHELL_BASE, alias := f"localhost/imgbuild-base:{digest[:32]}")
    arch = docker.inspect(alias)["Architecture"]
    stack.callback(docker.attempt, "rmi", alias, f"{alias}-{arch}")
    ws.release(base=f"localhost:1/base@sha256:{digest}")
    ws.build("--offline")


@pytest.mark.parametrize(
    ("store", "version"), [("classic", "28"), ("containerd", "28"), ("containerd", "26")]
)
def test_an_image_pushed_compressed_keeps_its_identity(
    ws, docker, commands, pinned, small_base, new_engine, monkeypatch, stack, store, version
):
    engine = new_engine(store, version)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    target = f"{stack.enter_context(registry(ws.root / 'registry'))}/image"
    commands("head -c 20M /dev/zero >$OUT/zeros", base=pinned, gates=projects.NO_GATES)
    identity = ws.build("--push", target).json["identity"]

    assert tags_in(target) == {"r1", f"r1-{identity[:12]}"}
    layers = manifest_of(target, "r1")["layers"]
    assert all(layer["mediaType"].endswith("gzip") for layer in layers)
    ours = layers[len(manifest_of(small_base, "1")["layers"]) :]
    assert 0 < sum(layer["size"] for layer in ours) < 1 << 20
    assert not engine.tags(target) and not engine.tags("localhost/imgbuild-temporary")
    assert engine.shell(ws.tag, "wc -c </zeros") == str(20 << 20)

    docker("pull", f"{target}:r1")
    stack.callback(docker, "rmi", f"{target}:r1")
    assert Image.from_inspect(docker.inspect(f"{target}:r1")).identity == identity


@pytest.mark.parametrize(
    "options",
    [
        ("--push", "localhost:1/image"),
        ("--cache-to", "type=registry,ref=localhost:1/cache"),
        ("--cache-from", "localhost:1/cache"),
    ],
)
def test_offline_refuses_what_needs_a_registry_before_any_work(ws, options):
    ws.release()
    said = ws.build("--offline", *options, code=2).json["error"]
    assert f"--offline allows no network, and {' '.join(options)}" in said
    assert not ws.has_lock()


def test_offline_allows_a_local_cache(ws):
    ws.release()
    ran = ws.build("--offline", "--cache-from", f"src={ws.root},type=local", code=3)
    assert re.search("is not reachable|is not installed", ran.about("engine"))
