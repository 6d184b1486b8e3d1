import io
import json
import zipfile

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from support import projects
from support.index import sdist, wheel


def test_a_build_yields_a_gated_tagged_image_with_its_provenance(
    ws, docker, app, index, git_server
):
    index.wheel("dep", "1.0")
    source = app(projects.PURE | {"pyproject.toml": projects.requiring("dep")})
    patch = ws.edits("fix", ("app/model.py", "1", "2"))
    url = git_server.url(source, "me:s3cret@")
    source.release(
        {"url": url, "patches": [patch]},
        jobs={"runtime": 2, "memory": "256M"},
        entrypoint=[],
        cmd=["bash"],
    )
    built = ws.build().json

    assert docker.tags(ws.name) == {"r1", f"r1-{built['identity'][:12]}"}
    said = docker.shell(
        ws.tag,
        (
            "python -c 'import app.model, dep; print(app.model.x)'; "
            "echo $MAX_JOBS $TORCH_CUDA_ARCH_LIST"
        ),
    )
    assert said == "2\n2 12.1a"
    assert json.loads(docker.shell(ws.tag, "cat /etc/imgbuild/lock.json")) == ws.lock()
    labels = docker.inspect(ws.tag)["Config"]["Labels"]
    assert labels["org.opencontainers.image.revision"] == source.head
    assert labels["org.opencontainers.image.source"] == git_server.url(source)

    sbom = ws.read(".imgbuild/r1/sbom.cdx.json")
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    components = {component["name"]: component for component in json.loads(sbom)["components"]}
    assert components["app"]["version"] == source.head
    assert components["dep"]["purl"] == "pkg:pypi/dep@1.0"
    assert "fix#sha256=" in components["app"]["pedigree"]["patches"][0]["diff"]["url"]
    assert json.loads(ws.read(".imgbuild/r1/receipt.json"))["identity"] == built["identity"]

    ws.run("render", "r1", "-o", ws.root / "rendered")
    written = [path for path in ws.root.rglob("*") if path.is_file() and path.name != "r1.yaml"]
    assert [path for path in written if b"s3cret" in path.read_bytes()] == []
    assert "s3cret" not in json.dumps(docker.inspect(ws.tag)) + docker(
        "history", "--no-trunc", ws.tag
    )


@pytest.mark.smoke
def test_our_package_is_installed_whole_though_the_index_has_its_name(ws, docker, app, index):
    index.wheel("app", "1.0", {"app/model.py": "x = 'theirs'\n"})
    index.wheel("plugin", "1.0", requires=["app==1.0"])
    app().release(python={"packages": ["plugin"]})
    ws.build()
    site = "/opt/venv/lib/python3.11/site-packages"
    said = docker.shell(ws.tag, f"cat {site}/app/model.py {site}/app/templates/chat.jinja")
    assert said == "x = 1\na data file"

    tampering = (
        f"echo 'x = 3' >{site}/app/model.py; "
        f"rm {site}/app/templates/chat.jinja; echo >>{site}/plugin/__init__.py"
    )
    docker.derive(f"{ws.name}:tampered", f"FROM {ws.tag}\nRUN {tampering}")
    detail = ws.run("verify", f"{ws.name}:tampered", "--json", code=1).gates["identity"]["detail"]
    assert "is not the app/model.py of the locked tree" in detail
    assert "is not the app/templates/chat.jinja of the locked tree" in detail
    assert "plugin/__init__.py differs from the RECORD of plugin" in detail


def test_wheels_that_share_a_path_or_have_a_wrong_record_are_installed_as_locked(ws, docker, index):
    for letter in "abc":
        index.wheel(f"libs-{letter}", "1.0", {"shared.py": f"print({letter!r})"})
    name, content = wheel("signed", "1.0", {"signed.py": "# as recorded"})
    with (
        zipfile.ZipFile(io.BytesIO(content)) as before,
        zipfile.ZipFile(after := io.BytesIO(), "w") as changed,
    ):
        for member in before.namelist():
            changed.writestr(member, before.read(member).replace(b"as recorded", b"changed later"))
    index.add((name, after.getvalue()))
    packages = ["libs-a", "libs-b", "libs-c", "signed"]
    ws.release(python=projects.PYTHON | {"packages": packages, "prefer": ["libs-b"]})
    assert ws.build().gates["identity"]["state"] == "pass"
    assert docker.shell(ws.tag, "python -m shared") == "b"


def test_packages_without_a_wheel_are_built_offline_where_they_are_needed(ws, docker, app, index):
    for name in ("loader", "generator"):
        setup = (
            f"from setuptools import *\nsetup(name={name!r}, "
            f"version='1.0', ext_modules=[Extension({name!r}, ['m.c'])])\n"
        )
        index.add(sdist(name, "1.0", {"setup.py": setup, "m.c": "int f(void) { return 0; }"}))
    setup = (
        "import importlib.util, setuptools\nassert importlib.util.find_spec('generator')\n"
        "setuptools.setup(packages=['app'])\n"
    )
    project = projects.requiring("loader", to_build=["generator"])
    app(projects.PURE | {"setup.py": setup, "pyproject.toml": project})
    ws.run("fetch", "r1")
    index.files.clear()
    ws.build("--offline", "--locked")
    found = (
        "from importlib.util import find_spec as f; print(f('loader').origin[-3:], f('generator'))"
    )
    assert docker.shell(ws.tag, f'python -c "{found}"') == ".so None"


def test_commands_compile_offline_with_the_releases_settings(ws, docker, commands):
    commands(
        "mkdir -p $OUT/bin $OUT/tmp",
        (
            "echo $TORCH_CUDA_ARCH_LIST $MAX_JOBS $CARGO_BUILD_JOBS "
            "$(cat README) $(ls /sys/class/net) >$OUT/bin/said"
        ),
        "touch $OUT/tmp/left",
        build={"env": {"NVCC_THREADS": "2"}},
        cuda_arch="sm_90a",
        jobs={"max": 4, "memory": "256M"},
    )
    ws.build("--jobs", "9")
    said = docker.shell(ws.tag, "cat /bin/said; readlink /bin; stat -c %a /tmp")
    assert said == "9.0a 4 2 tool lo\nusr/bin\n1777"


@pytest.mark.smoke
def test_a_build_that_leaves_out_an_expected_file_fails_naming_it(ws, docker, commands):
    commands("touch $OUT/liba.so", build={"outputs": ["liba.so", "app/_C.*so"]})
    assert "does not produce app/_C.*so" in ws.build(code=4).json["error"]
    assert docker.tags(ws.name) == set()


def test_a_failure_shows_the_first_real_error_after_a_flood_of_warnings(ws, docker, commands):
    flood = (
        'for i in $(seq 30000); do echo "k.cu(1): warning #177-D: '
        'variable $i was declared but never referenced, padding"; done'
    )
    commands(flood, "echo 'int main() { return nope; }' >bad.c", "gcc -c bad.c")
    failure = ws.build(code=4).json
    assert failure["error"].startswith("tool.native failed:\nbad.c:1:21: error:")
    assert "undeclared" in ws.read(failure["advice"].partition("The whole log is ")[2])


def test_the_smallest_release_builds(ws, docker):
    ws.release()
    assert list(ws.build().gates) == ["settings"]
    assert "r1" in docker.tags(ws.name)


@pytest.mark.smoke
def test_a_local_base_stays_pinned_when_its_tag_moves(ws, docker):
    base, start = f"{ws.name}:base", f"FROM {ws.defaults['base']}\nRUN echo {ws.name}"
    docker.derive(base, f"{start} one >/which")
    ws.release(base=base)
    ws.run("lock", "r1")
    docker.derive(base, f"{start} two >/which")
    ws.build("--locked")
    assert docker.shell(ws.tag, "cat /which").endswith("one")
    ws.run("lock", "r1", "--update", "base")
    ws.build("--locked")
    assert docker.shell(ws.tag, "cat /which").endswith("two")


def test_a_builder_of_the_users_own_needs_no_change_to_the_program(ws, docker, repo):
    ws.write("build/copy.yaml", "template: build/copy.j2\n")
    template = """
        {{ m.compiling(build.stage ~ ".native") }} \\
            {{ m.unpack_native(build) }} \\
            && install -D README /out{{ build.settings.options.to | sh }} \\
            {{ m.finish_native(build) }}
        """
    ws.write("build/copy.j2", template)
    ws.release(
        sources={"app": repo().pin() | {"build": {"with": "copy", "options": {"to": "/opt/a b"}}}}
    )
    ws.build()
    assert docker.shell(ws.tag, "cat '/opt/a b'") == "app"


def test_the_key_of_a_jit_mount_follows_only_its_inputs(ws, docker):
    def mounts(**keys):
        ws.release(jit={"caches": ["~/.cache/flashinfer"]}, **keys)
        return ws.build().json["jit_mounts"]

    [first] = mounts()
    assert ",target=/root/.cache/flashinfer," in first
    docker("run", "--rm", "--network=none", first, ws.tag, "touch", "/root/.cache/flashinfer/new")
    assert mounts(env={"A": "1"}) == [first] != mounts(cuda_arch="9.0a")
