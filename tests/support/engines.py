"""Docker engines: the one that the tests were started with, and private ones beside it."""

import fcntl
import functools
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from hashlib import sha256
from importlib import metadata
from pathlib import Path

import uv
from docker import APIClient
from docker.errors import NotFound

from imgbuild.core.hashing import digest
from support.cuda import LIGHTER_PROFILE, TOOLKIT
from support.registry import digest_of, publish_saved, registry, tags_in
from support.selection import OUTSIDE, require
from support.workspace import PROJECT

DEBIAN = "localhost/imgbuild-debian:12"
CACHE = Path(
    OUTSIDE.get("IMGBUILD_DEV_CACHE")
    or Path(OUTSIDE.get("XDG_CACHE_HOME") or Path.home() / ".cache", "imgbuild-dev")
)
_BASE_FILES = Path(__file__).with_name("base")
_BASE_INPUTS = [
    *map(Path.read_bytes, sorted(_BASE_FILES.iterdir())),
    metadata.version("uv").encode(),
    LIGHTER_PROFILE.encode(),
]
_BASE_TAG = sha256(b"".join(_BASE_INPUTS)).hexdigest()[:12]
BASE = f"localhost/imgbuild-test-base:{_BASE_TAG}"
"""The main base under a local name, for FROM lines."""
SHELL_BASE = f"localhost/imgbuild-test-shell:{_BASE_TAG}"
PYTHON_BASE = f"localhost/imgbuild-test-python:{_BASE_TAG}"


class Docker:
    def __init__(self, host=None, home=None):
        self.host, self.home = host, home
        self.env = OUTSIDE | ({"DOCKER_HOST": host} if host else {})

    def attempt(self, *arguments, feed=None):
        command = ["docker", *map(str, arguments)]
        return subprocess.run(command, env=self.env, input=feed, capture_output=True, text=True)

    def __call__(self, *arguments, feed=None):
        done = self.attempt(*arguments, feed=feed)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @functools.cached_property
    def _api(self):
        """For the commonest questions, since `docker` takes 25 ms to start."""
        url = self("context", "inspect", "--format={{.Endpoints.docker.Host}}")
        return APIClient(url, version="1.45")

    def inspect(self, image):
        with self._api as api, suppress(NotFound):
            return api.inspect_image(image)

    def layers(self, image):
        return self.inspect(image)["RootFS"]["Layers"]

    def tags(self, repository):
        with self._api as api:
            names = [name for image in api.images(repository) for name in image["RepoTags"] or ()]
        return {name.rpartition(":")[2] for name in names if name.startswith(f"{repository}:")}

    def remove_release(self, tag):
        """Remove a release's tags, so that a build with another store cannot take its image."""
        repository, _, release = tag.rpartition(":")
        ours = [name for name in self.tags(repository) if name.partition("-")[0] == release]
        if ours:
            self("rmi", *(f"{repository}:{name}" for name in ours))

    def shell(self, image, command):
        options = ("--rm", "--pull=never", "--network=none", "--entrypoint=sh")
        return self("run", *options, image, "-c", command)

    def derive(self, tag, dockerfile, *options):
        options = ("--quiet", "--network=none", f"--tag={tag}", *options)
        self("buildx", "build", *options, "-", feed=dockerfile)
        return tag

    def build_plain(self, ws, *options):
        """Build the rendering of r1 with plain buildx. Return the image's name."""
        tag, folder = f"{ws.name}:plain", ws.root.with_name("rendering")
        ws.run("render", "r1", "-o", folder)
        self.build_rendering(folder, tag, *options)
        return tag

    def build_rendering(self, folder, tag, *options):
        """Build twice, as the manual says: the classic store may first misorder a layer."""
        build = ("buildx", "build", "--network=host", f"--tag={tag}", *options, folder)
        self(*build)
        self(*build, "--no-cache-filter=imgbuild.image")

    def give(self, image, other):
        """Copy an image to another engine, with Docker's own commands, unless it is there."""
        if (there := other.inspect(image)) and _content(there) == _content(self.inspect(image)):
            return
        with subprocess.Popen(
            ["docker", "save", image], env=self.env, stdout=subprocess.PIPE
        ) as save:
            subprocess.run(
                ["docker", "load", "--quiet"], env=other.env, stdin=save.stdout, check=True
            )

    def records(self, kind, subject):
        """The volumes that hold the results of an identity, or the history of a tag."""
        with self._api as api:
            found = api.volumes({"name": f"imgbuild-{kind}-{digest(subject)[:20]}"})["Volumes"]
        return {one["Name"]: one["Labels"] for one in found or ()}

    def forget(self, kind, subject):
        for name in self.records(kind, subject):
            with self._api as api, suppress(NotFound):
                api.remove_volume(name)

    def containers_of(self, pid):
        names = self("ps", "--all", '--format={{.Label "imgbuild.owner"}}').split()
        return [name for name in names if name.endswith(f":{pid}")]

    def admit(self, user, home):
        """Give a user a home and this private engine, as the docker group would. The result is
        that user's environment. The client is copied, since it may lie in root's own home."""
        plugins = home / ".docker/cli-plugins"
        plugins.mkdir(parents=True)
        (home / "bin").mkdir()
        buildx = (self.home / "client/cli-plugins/docker-buildx").resolve()
        shutil.copy(buildx, plugins)
        shutil.copy(self.home / "client/bin/docker", home / "bin")
        subprocess.run(["chown", "-R", user, home, self.host.removeprefix("unix://")], check=True)
        return {
            "HOME": str(home),
            "PATH": f"{home}/bin:/usr/bin:/bin",
            "DOCKER_HOST": self.host,
            "DOCKER_CONFIG": str(plugins.parent),
        }

    def stop(self):
        _script("private-engine", "stop", self.home)

    def start(self, store="classic", version="28", *, isolated=False):
        """An isolated engine has no network at all."""
        before = ["unshare", "--net"] if isolated else []
        said = _script("private-engine", "start", self.home, store, version, before=before)
        return re.search(r"DOCKER_HOST=(\S+)", said)[1]


def _content(image):
    """An image's ID differs between the two stores."""
    return image["RootFS"], image["Created"]


def _script(name, *arguments, before=()):
    return subprocess.check_output(
        [*before, PROJECT / "scripts" / name, *arguments], env=OUTSIDE, text=True
    )


@contextmanager
def main_engine():
    """The engine with the tests' base images.

    Its `base` is the main base as a release names it. The registry's files are kept between runs.
    """
    docker = Docker()
    with registry(CACHE / "registry") as address:
        repository = f"{address.replace('127.0.0.1', 'localhost')}/nvidia/cuda"
        with (CACHE / "base.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _script("debian-base")
            if _BASE_TAG not in tags_in(repository):
                _publish_base(docker, repository)
            pinned = f"{repository}@{digest_of(repository, _BASE_TAG)}"
            docker("pull", pinned)
            docker("tag", pinned, BASE)
            _cut_out(docker, SHELL_BASE, "shell")
            _cut_out(docker, PYTHON_BASE, "python")
        docker.base = pinned.replace("@", f":{_BASE_TAG}@")
        try:
            yield docker
        finally:
            docker.attempt("rmi", pinned)


def _publish_base(docker, repository):
    with tempfile.TemporaryDirectory() as folder:
        # Only programs that compile at run time use libnvvm, which is a quarter of the toolkit.
        shutil.copytree(TOOLKIT, f"{folder}/cuda", ignore=shutil.ignore_patterns("libnvvm.*"))
        Path(folder, "cuda/bin/nvcc.profile").write_text(LIGHTER_PROFILE)
        options = ("--network=host", "--provenance=false", f"--build-context=toolkit={folder}/cuda")
        options += (f"--build-context=uv={Path(uv.find_uv_bin()).parent}",)
        docker("buildx", "build", *options, f"--tag={BASE}", _BASE_FILES)
        docker("save", f"--output={folder}/base.tar", BASE)
        publish_saved(f"{folder}/base.tar", repository, _BASE_TAG)


def _cut_out(docker, tag, stage):
    if not docker.inspect(tag):
        options = (f"--file={_BASE_FILES}/small.Dockerfile", f"--build-arg=BASE={BASE}")
        docker("buildx", "build", *options, f"--target={stage}", f"--tag={tag}", _BASE_FILES)


@contextmanager
def in_memory(folder, size):
    require("root")
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def private_engine(home, store="classic", version="28", size="6g", **options):
    """On a disk, syncing and deleting its files would take most of a test's time."""
    with in_memory(home, size):
        docker = Docker(Docker(home=home).start(store, version, **options), home)
        try:
            yield docker
        finally:
            docker.stop()
