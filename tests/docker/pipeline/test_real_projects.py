"""Real projects, put into git, are installed with the files that `pip wheel` gives."""

import hashlib
import shutil
from zipfile import ZipFile

from imgbuild.store.store import Store
from support import projects
from support.git import Repo
from support.published import download

# Each with the folder of its package, where its build only copies that folder's Python.
PROJECTS = {
    "six-1.17.0": None,  # setup.py alone, and one module.
    "pyflakes-3.4.0": "pyflakes",  # setup.py alone, flat, with a program.
    "h11-0.16.0": "h11",  # setup.py runs a file of the package.
    "cachetools-6.1.0": "src/cachetools",  # setup.cfg, and src.
    "markupsafe-3.0.2": "src/markupsafe",  # A C extension.
    "backports_tarfile-1.2.0": "backports",  # A pkgutil namespace, and setuptools-scm.
    "jaraco_context-6.0.1": "jaraco",  # An implicit namespace.
    "annotated_types-0.7.0": "annotated_types",  # hatchling
    "iniconfig-2.1.0": "src/iniconfig",  # hatchling, with the version from git.
    "idna-3.10": "idna",  # flit
    "nanobind-2.8.0": None,  # scikit-build-core
    "meson_python-0.18.0": None,  # meson-python, which is its own backend.
}
THEIR_NEEDS = ("meson-", "mesonbuild/", "packaging", "pyproject_metadata")
READ_FOR_THE_VERSION = ["!__init__.py", "!_version.py", "!/idna/*.py", "/idna/uts46data.py"]
COMPILERS = "apt-get -qq update && apt-get -qq install --no-install-recommends g++ python3-dev"
PIP_WHEEL = """
export CC='gcc -fno-var-tracking' # As imgbuild does, to keep debug information repeatable.
for pair; do
  git clone --quiet -c safe.directory='*' "/remotes/${pair%-*}" "/src/${pair%-*}"
  (cd "/src/${pair%-*}" && SETUPTOOLS_SCM_PRETEND_VERSION=${pair##*-} \
    python3 -m pip wheel -q --use-pep517 --no-deps --no-index -f /backends --wheel-dir /wheels .)
done
"""


def source_of(sdist, folder):
    name, _, version = sdist.partition("-")
    repo = Repo(folder / name)
    repo.unpack_sdist(download(f"{sdist}.tar.gz"), keep=["h11/_version.py"])
    repo.commit(sdist)
    return repo.pin() | {"build": {"with": "wheel", "version": version}}


def pip_wheels(ws, docker, base, tmp_path):
    """Each in pip's own isolated environment, made of the backends that the lock names."""
    for folder in ("backends", "wheels"):
        (tmp_path / folder).mkdir()
    for pin in ws.lock()["python"]["packages"].values():
        shutil.copy(Store().path(pin["sha256"]), tmp_path / "backends" / pin["file"])
    mounts = [f"--volume={tmp_path / name}:/{name}" for name in ("remotes", "backends", "wheels")]
    docker("run", "--rm", "--network=none", *mounts, base, "sh", "-ec", PIP_WHEEL, "sh", *PROJECTS)
    return sorted((tmp_path / "wheels").iterdir())


def hashes_in(wheels):
    found = {}
    for path in wheels:
        with ZipFile(path) as wheel:
            names = (name for name in wheel.namelist() if not name.endswith(("/", "/RECORD")))
            found |= {name: hashlib.sha256(wheel.read(name)).hexdigest() for name in names}
    return found


def installed(ws, docker):
    listing = f"cd {projects.SITE}; find * -type f ! -name '*.pyc' ! -name RECORD | xargs sha256sum"
    hashes = {line[66:]: line[:64] for line in docker.shell(ws.tag, listing).splitlines()}
    return {path: hash_ for path, hash_ in hashes.items() if not path.startswith(THEIR_NEEDS)}


def test_real_projects_are_installed_as_pip_wheel_builds_them(ws, docker, real_index, tmp_path):
    dockerfile = f"FROM {ws.defaults['base']}\nRUN {COMPILERS}"
    base = docker.derive(f"{ws.name}:base", dockerfile, "--network=host")
    sources = {sdist: source_of(sdist, tmp_path / "remotes") for sdist in PROJECTS}

    def build():
        named = {sdist.partition("-")[0]: source for sdist, source in sources.items()}
        python = projects.PYTHON | {
            "glibc": "2.36",
            "build_packages": ["cmake", "ninja", "patchelf"],
        }
        ws.release(base=base, as_of="2026-09-07", python=python, sources=named)
        ws.build()

    build()
    wheels = pip_wheels(ws, docker, base, tmp_path)
    assert len(wheels) == len(PROJECTS)
    expected = hashes_in(wheels)
    assert installed(ws, docker) == expected

    split = {sdist: folder for sdist, folder in PROJECTS.items() if folder}
    for sdist, folder in split.items():
        hidden = [f"/{folder}/**/*.py", *READ_FOR_THE_VERSION, "/docs/", "/tests/"]
        sources[sdist]["build"] |= {"packages": [folder], "not_native": hidden}
    layers = len(docker.layers(ws.tag))
    build()
    assert len(docker.layers(ws.tag)) == layers + 2 * len(split)
    assert installed(ws, docker) == expected
