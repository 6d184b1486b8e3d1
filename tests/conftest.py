import json
import os
import shutil
import subprocess
import sys
import uuid
import zipfile
from contextlib import ExitStack, suppress
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from imgbuild.core import process
from support import engines, gpu, projects
from support.apt import Archive
from support.git import GitServer, Repo
from support.index import Index, real_tools
from support.installed import install
from support.operator import Operator
from support.registry import registry as start_registry
from support.servers import FileServer, daemon, free_port
from support.stage import Stage
from support.workspace import PROJECT, Workspace

RELEASED = {
    "first": "c165707f5e04ea4c6615b4e562b1bc81f639592b",
    "second": "339ad9782ed1220db9e3f0463bf7f6f43fe28059",
}

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test reaches the user's store, settings, index or engine unless it asks to."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:1/simple")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """Retries come as often as for a user, but sooner."""
    pause = process.pause
    monkeypatch.setattr(process, "pause", lambda seconds: pause(min(seconds, 0.1)))


@pytest.fixture
def waits(short_pauses, monkeypatch):
    """The seconds of each pause between attempts, which is noted and not waited for."""
    noted = []
    monkeypatch.setattr(
        "imgbuild.core.process.pause", lambda seconds: seconds and noted.append(seconds)
    )
    return noted


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture
def ws(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def repo(tmp_path):
    def make(name="app", files=None):
        made = Repo(tmp_path / "remotes" / name)
        made.change(files or {"README": name}, "start")
        return made

    return make


@pytest.fixture
def lib(repo):
    """A repository with the tags v1 and v2, whose commits are in `tags`."""
    made = repo("lib")
    made.tags = {}
    for tag in ("v1", "v2"):
        made.tags[tag] = made.change({"version": tag})
        made.git("tag", tag)
    return made


@pytest.fixture
def following(ws, repo):
    """Makes a repository, whose `release` writes and locks a release that follows its main."""

    def make(files):
        def release(**keys):
            ws.release(sources={"app": made.pin() | {"ref": "main"} | keys})
            ws.run("lock", "r1")

        made = repo("app", files)
        made.release = release
        return made

    return make


@pytest.fixture
def git_server(tmp_path, stack):
    return GitServer(tmp_path / "remotes", stack)


@pytest.fixture
def index(isolated, stack, monkeypatch):
    made = Index(stack)
    monkeypatch.setenv("UV_DEFAULT_INDEX", made.url)
    for tool in real_tools():
        made.add(tool)
    return made


@pytest.fixture
def real_index(isolated, monkeypatch):
    """The index that this machine's own settings name."""
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.delenv("UV_CACHE_DIR")
    monkeypatch.delenv("XDG_DATA_HOME")  # uv keeps its logins there.
    for name, value in engines.OUTSIDE.items():
        if name.startswith(("UV_", "PIP_", "XDG_DATA_HOME")):
            monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def as_root():
    """A fixture that needs root asks for this one, which marks the tests that use it."""


@pytest.fixture(scope="session")
def main_engine():
    with engines.main_engine() as docker:
        yield docker


@pytest.fixture
def docker(main_engine, isolated, ws, monkeypatch, tmp_path):
    """The engine, with the workspace set to build on it under a name of its own.

    A variable gives its images their own identities, or they would share other tests' results.
    """
    monkeypatch.delenv("DOCKER_HOST")
    if host := engines.OUTSIDE.get("DOCKER_HOST"):
        monkeypatch.setenv("DOCKER_HOST", host)
    if gpu.IS_VISIBLE:
        gpu.hide_gpu(monkeypatch, tmp_path)
    ws.name = f"localhost/test-{uuid.uuid4().hex[:8]}"
    ws.tag = f"{ws.name}:r1"
    ws.defaults = {"name": ws.name, "base": main_engine.base, "jobs": {"memory": "256M"}}
    ws.defaults["env"] = {"TEST": ws.name[-8:]}
    yield main_engine
    if tags := main_engine.tags(ws.name):
        main_engine.attempt("rmi", *(f"{ws.name}:{tag}" for tag in tags))
    # Each volume that is left makes the engine slower to list them.
    for kind, folder in (("results", "results"), ("history", "histories")):
        for path in tmp_path.glob(f"*/{folder}/*.json"):
            with suppress(ValueError, KeyError):
                main_engine.forget(kind, json.loads(path.read_bytes())["value"]["subject"])


@pytest.fixture(scope="session")
def shared_image(main_engine, tmp_path_factory):
    """The workspace of a release that adds nothing to the main base, built once."""
    folder = tmp_path_factory.mktemp("shared")
    name = f"localhost/test-{uuid.uuid4().hex[:8]}"
    made = Workspace(folder / "workspace", name=name, base=main_engine.base, env={"TEST": name})
    made.release()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IMGBUILD_STORE", str(folder / "store"))
        built = made.build().json
    made.identity = built["identity"]
    yield made
    main_engine.attempt("rmi", *built["tags"])


@pytest.fixture
def verify(ws, docker, shared_image):
    """Runs gates on the shared image, with no build, and returns the result of each by its name."""
    ws.write("versions/r1.lock.json", shared_image.read("versions/r1.lock.json"))
    docker.forget("results", shared_image.identity)
    ws.defaults |= shared_image.defaults

    def run(gates, code=0):
        ws.release(gates=gates)
        return ws.run("verify", "r1", "--json", code=code).gates

    return run


@pytest.fixture(scope="session")
def two_engines(main_engine, as_root, tmp_path_factory):
    home = tmp_path_factory.mktemp("nodes")
    with (
        engines.private_engine(home / "a", "classic", size="3g") as first,
        engines.private_engine(home / "b", "containerd", size="3g") as second,
    ):
        yield first, second


@pytest.fixture
def nodes(two_engines):
    """A classic and a containerd engine. They keep the images of earlier tests, so a base is sent
    only once, but no container."""
    yield two_engines
    for engine in two_engines:
        if containers := engine("ps", "--all", "--quiet").split():
            engine("rm", "--force", *containers)


@pytest.fixture
def operator(ws, docker, nodes, monkeypatch):
    return Operator(ws, nodes, monkeypatch)


@pytest.fixture
def new_engine(main_engine, as_root, tmp_path, stack):
    def start(*arguments, **options):
        home = tmp_path / f"engine-{uuid.uuid4().hex[:4]}"
        return stack.enter_context(engines.private_engine(home, *arguments, **options))

    return start


@pytest.fixture
def remote_builder(ws, docker, stack):
    """Makes a builder for the `remote` driver from the BuildKit inside an engine, over TCP."""

    def create(engine):
        port, name = free_port(), f"remote-{ws.name[-8:]}"
        bridge = [
            "socat",
            f"TCP-LISTEN:{port},bind=127.0.0.1,fork",
            "EXEC:docker buildx dial-stdio",
        ]
        stack.enter_context(daemon(bridge, port, env=engine.env, stderr=subprocess.DEVNULL))
        docker("buildx", "create", f"--name={name}", "--driver=remote", f"tcp://127.0.0.1:{port}")
        stack.callback(docker, "buildx", "rm", name)
        return name

    return create


@pytest.fixture
def app(ws, repo, index):
    """A repository, and a function that writes a release which builds it as a wheel."""

    def make(files=projects.PURE):
        made = repo("app", files)

        def release(source=None, python=None, **keys):
            pin = made.pin() | {"build": {"with": "wheel"}} | (source or {})
            ws.release(sources={"app": pin}, python=projects.PYTHON | (python or {}), **keys)

        made.release = release
        release()
        return made

    return make


@pytest.fixture
def base(ws, docker):
    """A published image, with an environment of its own that holds some wheels."""

    def make(*wheels):
        for name, content in wheels:
            zipfile.ZipFile(ws.write(f"base/{name}", content)).extractall(ws.root / "base/site")
        steps = (
            "RUN --network=none python3 -m venv --without-pip /opt/theirs\n"
            f"COPY site {projects.BASE_SITE}\nENV PATH=/opt/theirs/bin:$PATH"
        )
        ws.write("base/Dockerfile", f"FROM {engines.BASE}\n{steps}\n")
        docker("buildx", "build", f"--tag={ws.name}:base", ws.root / "base")
        ws.defaults["base"] = f"{ws.name}:base"

    return make


@pytest.fixture
def server(stack):
    return FileServer(stack)


@pytest.fixture
def elsewhere(request, ws, tmp_path, monkeypatch):
    """Bundles the release, and loads it into an empty workspace with an empty store."""

    def move(*options):
        ws.run("bundle", "r1", "-o", tmp_path / "moved.tar", *options)
        monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "other-store"))
        if "docker" in request.fixturenames:
            request.getfixturevalue("docker").remove_release(ws.tag)
        other = Workspace(tmp_path / "other-workspace")
        other.run("bundle", "--load", tmp_path / "moved.tar")
        return other

    return move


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


@pytest.fixture
def registry(tmp_path, stack):
    return stack.enter_context(start_registry(tmp_path / "registry"))


@pytest.fixture
def commands(ws, repo):
    """Writes a release whose one source is built by shell commands."""
    source = repo("tool")

    def release(*run, build=None, **keys):
        settings = {"with": "commands", "run": list(run)} | (build or {})
        ws.release(sources={"tool": source.pin() | {"build": settings}}, **keys)

    return release


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """imgbuild's own wheel, built from its source distribution as a release's would be."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, PROJECT],
        check=True,
        capture_output=True,
    )
    return next(folder.glob("*.whl"))


@pytest.fixture
def no_gpu(monkeypatch, tmp_path):
    gpu.hide_gpu(monkeypatch, tmp_path)


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest.fixture
def with_nvcc(stage):
    stage.add_toolkit()


@pytest.fixture(scope="session")
def earlier_release(tmp_path_factory):
    """Installs a released commit, and returns its files and a function that runs it."""

    @cache
    def installed(name):
        folder = tmp_path_factory.mktemp(name)
        archive = folder / "source.tar"
        command = ["git", "archive", f"--output={archive}", RELEASED[name]]
        subprocess.run(command, cwd=PROJECT, check=True)
        shutil.unpack_archive(archive, folder / "source")
        return folder / "source", install(folder / "source", folder / "venv")

    return installed
