"""The demo, with the real nvcc, apt and package index, built in each way that must agree."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from support import engines, gpu
from support.installed import install
from support.marks import repetition
from support.registry import tags_in
from support.servers import daemon, free_port
from support.workspace import PROJECT, Workspace

# A real GPU would refuse an image for the Spark, and only root can hide it.
pytestmark = [pytest.mark.root] if gpu.IS_VISIBLE else []

ENVIRONMENT = engines.OUTSIDE | {"PYTHONPATH": f"{PROJECT}/src{os.pathsep}{PROJECT}"}
NAME = f"localhost/test-demo-{os.getpid()}"


def make_demo(ws):
    subprocess.run(
        [sys.executable, PROJECT / "examples/demo/make.py", ws.root], env=ENVIRONMENT, check=True
    )


@pytest.fixture(scope="module")
def demo(main_engine, tmp_path_factory):
    """Built once, from repositories behind a real git daemon.

    Its base is the tests' own, whose toolkit compiles it. apt upgrades two packages of that base.
    """
    ws = Workspace(tmp_path_factory.mktemp("demo") / "workspace")
    port = free_port()
    make_demo(ws)
    remotes = shutil.move(ws.root / "remotes", ws.root.parent)
    release = ws.read("versions/demo.yaml").replace("../remotes", f"git://127.0.0.1:{port}")
    release = yaml.safe_load(release) | {"name": NAME, "base": main_engine.base}
    release["apt"]["run"] += ["libexpat1-dev", "zlib1g-dev"]
    del release["toolchain"], release["python"]["build_packages"]
    ws.write("versions/demo.yaml", release)
    ws.env = ENVIRONMENT | {"IMGBUILD_STORE": str(ws.root.parent / "store")}
    command = ["git", "daemon", "--export-all", "--listen=127.0.0.1"]
    with daemon([*command, f"--port={port}", f"--base-path={remotes}"], port):
        ws.built = imgbuild(ws, "build", "demo", "--json")
        yield ws
    for tag in main_engine.tags(NAME):
        main_engine("rmi", f"{NAME}:{tag}")


def imgbuild(ws, *arguments, code=0, **options):
    ran = ws.finish(ws.start(*arguments, **{"env": ws.env} | options))
    assert ran.code == code, ran
    return ran


@pytest.mark.smoke
def test_the_demo_is_compiled_for_the_spark(demo):
    gates = demo.built.gates
    assert gates["arch"]["detail"] == "ours: 2 native"


@pytest.mark.smoke
def test_the_demo_is_tagged(demo):
    gates = demo.built.gates
    assert gates["kernel"]["state"] in ("not-run", "pass")
    assert f"{NAME}:demo" in demo.built.json["tags"]


@pytest.mark.smoke
def test_the_demos_dependencies_are_locked(demo):
    source = demo.lock("demo")["sources"]["saxpy"]
    assert ([*source["submodules"]], [*source["deps"]]) == (["third_party/launch"], ["axpy"])


def test_the_demo_as_it_is_shipped_takes_its_compilers_from_packages(ws, docker, real_index):
    make_demo(ws)
    ws.write(
        "versions/demo.yaml", ws.read("versions/demo.yaml").replace("localhost/saxpy", ws.name)
    )
    assert ws.build(release="demo").gates["arch"]["detail"] == "ours: 2 native"


@pytest.mark.smoke
def test_the_demos_upgraded_packages_leave_no_old_files(demo, main_engine):
    assert demo.lock("demo")["apt"]["replaces"] == ["libexpat1", "zlib1g"]
    old = "find /usr/lib /usr/share -maxdepth 1 -name '*-old*' | sort"
    assert main_engine.shell(main_engine.base, old) == "/usr/lib/libz-old.txt\n/usr/share/zlib-old"
    assert main_engine.shell(f"{NAME}:demo", old) == ""


ENGINES_AND_USERS = [
    case if case == ("26", "containerd", "nobody") else repetition(*case)
    for case in itertools.product(["26", "28"], ["classic", "containerd"], ["root", "nobody"])
]


@pytest.mark.parametrize(("version", "store", "user"), ENGINES_AND_USERS)
def test_the_demo_is_reproduced_with_one_identity_by_any_user_on_any_engine(
    demo, wheel, new_engine, stack, version, store, user
):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    installed = install(wheel, folder / "venv", "/usr/bin/python3")
    imgbuild(demo, "bundle", "demo", "-o", folder / "demo.tar")
    engine = new_engine(store, version)
    env = engine.admit(user, folder) | {"IMGBUILD_STORE": "", "XDG_DATA_HOME": ""}
    account = {"user": user, "group": "nogroup", "extra_groups": []} if user != "root" else {}
    options = {"cwd": folder, "env": env | {"GIT_CONFIG_GLOBAL": os.devnull}, **account}

    installed("-C", "workspace", "bundle", "--load", folder / "demo.tar", **options)
    both = installed("-C", "workspace", "reproduce", "demo", "--json", **options).json
    assert both["first"] == both["second"] == demo.built.json["identity"]
    assert engine.shell(f"{NAME}:demo-candidate", "find /usr/lib /usr/share -name '*z*-old*'") == ""


def test_the_rendered_dockerfile_gives_the_same_layers_from_its_pins(demo, main_engine, tmp_path):
    """All but the one that deletes files of the base."""
    imgbuild(demo, "render", "demo", "-o", tmp_path / "out")
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    not_scripts = (p for p in files if not (PROJECT / p.relative_to(tmp_path / "out")).is_file())
    assert sum(path.stat().st_size for path in not_scripts) < 40_000
    main_engine.build_rendering(tmp_path / "out", f"{NAME}:plain")
    imgbuild(demo, "verify", f"{NAME}:plain")
    plain, ours = (main_engine.layers(f"{NAME}:{tag}") for tag in ("plain", "demo"))
    deletions = len(main_engine.layers(main_engine.base))
    del plain[deletions], ours[deletions]
    assert plain == ours

    dockerfile, tree = tmp_path / "out/Dockerfile", demo.lock("demo")["sources"]["saxpy"]["tree"]
    dockerfile.write_text(dockerfile.read_text().replace(tree, tree[::-1]))
    failed = main_engine.attempt("buildx", "build", "--network=host", tmp_path / "out")
    assert failed.returncode and f"expected the tree {tree[::-1]}" in failed.stderr


def test_a_bundle_rebuilds_the_same_identity_on_another_kind_of_engine_with_no_network(
    demo, tmp_path, new_engine
):
    """Another folder, store, umask, time zone and job count too."""
    imgbuild(demo, "bundle", "demo", "--with-base", "-o", tmp_path / "demo.tar")
    engine = new_engine("containerd", isolated=True)
    elsewhere = Workspace(tmp_path / "ein anderer Ordner é")
    elsewhere.env = demo.env | {
        "DOCKER_HOST": engine.host,
        "IMGBUILD_STORE": str(tmp_path / "empty"),
        "TZ": "Pacific/Auckland",
    }
    options = {"before": ["unshare", "--net"], "umask": 0o077}
    imgbuild(elsewhere, "bundle", "--load", tmp_path / "demo.tar", **options)
    rebuilt = imgbuild(
        elsewhere, "build", "demo", "--offline", "--locked", "--jobs=1", "--json", **options
    )
    assert rebuilt.json["identity"] == demo.built.json["identity"]


@pytest.mark.programs("actionlint")
def test_the_workflows_own_commands_publish_the_demo(demo, tmp_path, registry, wheel):
    def git(*arguments):
        subprocess.run(
            ["git", "-c", "user.name=ci", "-c", "user.email=", *arguments], cwd=ws.root, check=True
        )

    ws = Workspace(shutil.copytree(demo.root, tmp_path / "repository"))
    ws.env = demo.env
    imgbuild(ws, "init", "--ci")
    subprocess.run(["actionlint", ws.root / ".github/workflows/images.yml"], check=True)
    git("init", "--quiet")
    git("remote", "add", "origin", ".")
    git("add", "--all")
    git("commit", "--quiet", "--message=before")
    before = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ws.root, text=True).strip()
    release = yaml.safe_load(ws.read("versions/demo.yaml"))
    release["sources"]["saxpy"]["patches"].append(
        ws.edits("words", ("saxpy/kernel.py", "on the GPU", "on the device"))
    )
    ws.write("versions/demo.yaml", release)
    imgbuild(ws, "lock", "demo")

    workflow = yaml.safe_load(ws.read(".github/workflows/images.yml"))
    runner = {name: str(tmp_path / name) for name in ("GITHUB_PATH", "GITHUB_STEP_SUMMARY")}
    runner |= {
        "RUNNER_TEMP": str(tmp_path),
        "IMGBUILD": str(wheel),
        "REGISTRY": f"{registry}/demo",
        "BASE": before,
        "LOGIN": "",
    }
    env = {name: value for name, value in demo.env.items() if name != "PYTHONPATH"} | runner
    for step in [
        step for job in workflow["jobs"].values() for step in job["steps"] if "run" in step
    ]:
        subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]], cwd=ws.root, env=env, check=True
        )
        added = (tmp_path / "GITHUB_PATH").read_text().split()[0]
        env["PATH"] = added + os.pathsep + demo.env["PATH"]

    assert "patch saxpy words: added" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()
    identity = json.loads(ws.read("reports/demo/receipt.json"))["identity"]
    assert tags_in(f"{registry}/demo") == {"demo", f"demo-{identity[:12]}"}
    assert (ws.root / "reports/demo/sbom.cdx.json").exists()
    assert any((ws.root / "reports/demo/logs").iterdir())
