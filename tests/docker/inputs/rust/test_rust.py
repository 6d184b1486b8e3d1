"""Rust parts: crates by checksum and commit, a pinned toolchain, and a compile with no network."""

import json
import tomllib

import pytest
import yaml

from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.rust import cargo
from imgbuild.inputs.sources.split import hidden_files
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store
from support import projects, published, rust

CRATES_IO = cargo.CRATES_IO[0]
PYPROJECT = projects.requiring(to_build=["setuptools-rust"])
PYPROJECT += (
    '[tool.setuptools]\npackages = ["app"]\n[[tool.setuptools-rust.bins]]\ntarget = "answer"\n'
)


@pytest.fixture
def project(ws, repo, server, git_server):
    """A program that uses a crate of the registry, and two of a workspace in git."""
    content, checksum = rust.crate("forty", "1.0.0+build.1", "pub const N: u8 = 40;")
    server.add("forty/1.0.0+build.1", content)
    member = '[package]\nname = "{}"\nversion.workspace = true\nedition.workspace = true\n'
    workspace = repo(
        "crates",
        {
            "Cargo.toml": '[workspace]\nmembers = ["all/*"]\n'
            '[workspace.package]\nversion = "0.2.0"\n'
            'edition = "2021"\n[workspace.dependencies]\ninner = {path = "all/inner"}\n',
            "two.txt": "2",
            "all/two/Cargo.toml": member.format("two") + "[dependencies]\ninner.workspace = true\n",
            "all/two/src/lib.rs": "pub use inner::N;",
            "all/inner/Cargo.toml": member.format("inner"),
            "all/inner/src/lib.rs": 'pub const N: u8 = include!("../../../two.txt");',
        },
    )
    url = git_server.url(workspace)
    in_git = {"version": "0.2.0", "source": f"git+{url}?branch=main#{workspace.head}"}
    packages = [
        {"name": "answer", "version": "1.0.0", "dependencies": ["forty", "two"]},
        {"name": "forty", "version": "1.0.0+build.1", "source": CRATES_IO, "checksum": checksum},
        {"name": "inner", **in_git},
        {"name": "two", **in_git, "dependencies": ["inner"]},
    ]
    tables = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in one.items()) for one in packages)
    made = repo(
        "app",
        {
            "pyproject.toml": PYPROJECT,
            "app/__init__.py": "",
            "rust-toolchain.toml": f'[toolchain]\nchannel = "{rust.VERSION.removesuffix(".0")}"\n',
            "Cargo.toml": '[package]\nname = "answer"\nversion = "1.0.0"\nedition = "2021"\n'
            f'[dependencies]\nforty = "1"\ntwo = {{git = "{url}", branch = "main"}}\n',
            "Cargo.lock": "version = 4\n" + "".join(f"\n[[package]]\n{table}" for table in tables),
            "src/main.rs": 'fn main() { println!("{}", forty::N + two::N); }',
        },
    )
    workspace.change({"two.txt": "3"})

    def release(**keys):
        settings = {
            "toolchain": f"{server.url}/{{version}}.tar",
            "crates": f"{server.url}/{{name}}/{{version}}",
        }
        build = {"with": "wheel", "rust": settings | keys}
        ws.release(sources={"app": made.pin() | {"build": build}}, python=projects.PYTHON)

    server.add(f"{rust.VERSION}.tar", "no toolchain")
    made.release = release
    return made


def test_a_project_with_both_kinds_of_crate_reproduces_offline(
    ws, docker, real_index, project, server, git_server
):
    project.release(toolchain=rust.installer().as_uri())
    ws.run("fetch", "r1")
    server.files.clear()
    git_server.wants_password = True
    built = ws.build("--offline")
    assert docker.shell(ws.tag, "answer; command -v cargo || true") == "42"
    assert "pkg:cargo/forty@1.0.0%2Bbuild.1" in ws.read(".imgbuild/r1/sbom.cdx.json")
    assert ws.run("reproduce", "r1", "--offline", "--json").json["second"] == built.json["identity"]


@pytest.fixture
def checked(index, project):
    index.wheel("setuptools-rust", "1.0")
    return project


def test_the_crates_travel_in_a_bundle(ws, checked, elsewhere):
    checked.release()
    elsewhere().run("check", "r1", "--offline", "--locked")


def test_a_crate_with_another_checksum_is_refused(ws, checked, server):
    checked.release()
    server.add("forty/1.0.0+build.1", "other")
    assert "SHA-256 mismatch" in ws.check(code=1).about("app rust")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"rust-toolchain.toml": '[toolchain]\nchannel = "stable"\n'},
            "'stable', which is not a version",
        ),
        ({"rust-toolchain.toml": None}, "names no version"),
        ({"Cargo.lock": None}, "has no Cargo.lock"),
        (
            {"Cargo.lock": '[[package]]\nname = "a"\nversion = "1.0.0"\nsource = "sparse+x"'},
            "is from sparse+x",
        ),
    ],
)
def test_what_cannot_be_pinned_is_refused(ws, checked, files, message):
    checked.change(files)
    checked.release()
    assert message in ws.check(code=1).about("app rust")


def test_unpinned_rust_parts_are_refused(ws, checked):
    ws.release(sources={"app": checked.pin() | {"build": "wheel"}}, python=projects.PYTHON)
    assert "Set 'build.rust'" in ws.check(code=1).about("app rust")


def test_vllms_own_lock_is_read_in_full(ws):
    files = published.files_of("vllm-0.36.0", r"rust/Cargo\.lock|rust/proto/.*|vllm/outputs\.py")
    tree = Tree(Objects(Store()), {}).with_files(
        {name: text.encode() for name, text in files.items()}
    )

    def build(**keys):
        source = {"url": "vllm", "ref": "main", "build": {"with": "vllm", **keys}}
        ws.release(sources={"vllm": source}, python=projects.PYTHON)
        return load(Workspace(ws.root), "r1").release.builds["vllm"]

    assert build().rust is None and build(rust=False).rust is None
    assert hidden_files(tree, ("vllm",), build(rust=True)) == {"vllm/outputs.py"}
    lock = cargo.read_locks(tree, build(rust={"version": "1.95"}), "vllm")
    read = [*lock.crates, *(crate for crates in lock.git.values() for crate in crates)]
    listed = [one for one in tomllib.loads(files["rust/Cargo.lock"])["package"] if "source" in one]
    assert sorted(crate[:2] for crate in read) == sorted((p["name"], p["version"]) for p in listed)
    assert len(lock.crates) > 500 and len(lock.git) == 2


@pytest.mark.parametrize(("build", "code"), [({}, 1), ({"rust": False}, 0)])
def test_a_project_that_could_skip_its_rust_parts_must_say_if_they_are_wanted(
    ws, index, app, build, code
):
    index.wheel("setuptools-rust", "1.0")
    app(projects.PURE | {"pyproject.toml": PYPROJECT}).release(
        {"build": {"with": "wheel", **build}}
    )
    assert ("Set 'build.rust'" in ws.check(code=code).about("app rust")) == bool(code)


def test_the_crates_may_lie_beside_the_projects_folder(ws, checked):
    checked.change({"python/pyproject.toml": PYPROJECT, "python/app/__init__.py": ""})

    def release(**keys):
        checked.release(**keys)
        settings = yaml.safe_load(ws.read("versions/r1.yaml"))
        settings["sources"]["app"]["build"]["subdir"] = "python"
        ws.write("versions/r1.yaml", yaml.safe_dump(settings))

    release()
    assert "one of: ../Cargo.lock" in ws.check(code=1).about("app rust")
    release(locks=["../Cargo.lock"])
    assert "3 crates" in ws.check().about("app rust")
