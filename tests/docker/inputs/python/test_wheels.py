"""Wheels by URL or path, and patches of locked packages."""

import hashlib

import pytest

from support import projects
from support.index import sdist, wheel


@pytest.fixture
def release(ws, index):
    def write(*packages, **keys):
        ws.release(python=projects.PYTHON | {"packages": list(packages)} | keys)

    return write


def locked(ws, name):
    ws.run("lock", "r1")
    return ws.lock()["python"]["packages"][name]


@pytest.mark.parametrize(
    "written",
    [
        "{url}",
        "Fast_Lib[x] @ {url}#sha256={sha256}",
        "{url}?download=1",
        "wheels/{file}",
        "fast-lib @ wheels/{file}",
    ],
)
def test_a_given_wheel_is_resolved_instead_of_the_indexs(ws, index, server, release, written):
    index.wheel("fast-lib", "2.0.dev1+mine")
    index.wheel("dep", "1.0")
    index.wheel("user", "1.0", requires=["fast-lib"])
    file, content = wheel("fast-lib", "2.0.dev1+mine", requires=["dep", "dep; extra == 'x'"])
    ws.write(f"versions/wheels/{file}", content)
    sha256 = hashlib.sha256(content).hexdigest()
    release("user", written.format(url=server.add(file, content), file=file, sha256=sha256))
    assert locked(ws, "fast-lib")["sha256"] == sha256 and locked(ws, "dep")


def test_a_rebuilt_wheel_of_the_same_name_is_locked_again(ws, index, release):
    file = index.wheel("lib", "1.0")
    hashes = []
    for text in ("one", "two"):
        ws.write(f"versions/{file}", wheel("lib", "1.0", {"lib.py": text})[1])
        release(file)
        hashes.append(locked(ws, "lib")["sha256"])
    release("lib==1.0")
    assert len({*hashes, locked(ws, "lib")["sha256"]}) == 3


def test_a_wheel_that_a_pin_contradicts_needs_an_override(ws, index, release):
    index.wheel("user", "1.0", requires=["lib==1.0"])
    index.wheel("lib", "1.0")
    file, content = wheel("lib", "2.0")
    ws.write(f"versions/{file}", content)
    release("user", file)
    assert "lib" in ws.check(code=1).out
    release("user", file, overrides=["lib"])
    assert locked(ws, "lib")["version"] == "2.0"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("lib-1.0-cp311-cp311-win_amd64.whl", b"", "is for another platform"),
        ("lib-1.0-cp39-cp39-linux_x86_64.whl", b"", "is for another platform"),
        ("lib-1.0-py3-none-any.whl", b"<html>Sign in</html>", "is not a wheel"),
        ("lib-1.0-py3-none-any.whl", wheel("lib", "0.9")[1], "holds lib 0.9"),
        ("lib.whl", b"", "Invalid wheel filename"),
    ],
    ids=["system", "python", "page", "renamed", "name"],
)
def test_a_wrong_wheel_is_refused_by_check(ws, server, release, file, content, message):
    release(server.add(file, content))
    ran = ws.check(code=None)
    assert ran.code in (1, 2) and message in ran.out


def test_a_wheel_with_another_hash_is_refused(ws, server, release):
    release(f"{server.add(*wheel('lib', '1.0'))}#sha256={hashlib.sha256().hexdigest()}")
    assert "SHA-256 mismatch" in ws.check(code=1).about("python")


def test_a_locked_wheel_is_patched_wherever_it_is_installed(
    ws, docker, app, index, server, elsewhere
):
    file, content = wheel("lib", "1.0", {"lib/__init__.py": "N = 1\n", "lib/other.py": ""})
    ws.write(f"versions/{file}", content)
    setup = "import lib, setuptools\nopen('app/seen', 'w').write(str(lib.N))\n"
    setup += "setuptools.setup(packages=['app'], package_data={'app': ['seen']})"
    source = app(
        projects.PURE
        | {"setup.py": setup, "pyproject.toml": projects.requiring("lib", to_build=["lib"])}
    )
    patches = {"lib": [ws.edits("two", ("lib/__init__.py", "N = 1", "N = 2"))]}
    source.release(
        python={"packages": [file, server.add(*wheel("far", "1.0"))], "patches": patches}
    )
    identity = ws.build().json["identity"]
    code = "import app, far, lib; print(lib.N, open(app.__path__[0] + '/seen').read())"
    assert docker.shell(ws.tag, f'python -c "{code}"') == "2 2"
    assert ws.checkout("python/lib")["lib/__init__.py"] == "N = 2\n"
    assert "two#sha256=" in ws.read(".imgbuild/r1/sbom.cdx.json")

    for name, fault in {
        "__init__": "is not as it was patched",
        "other": "differs from the RECORD",
    }.items():
        step = f"RUN echo 'N = 1' >{projects.SITE}/lib/{name}.py"
        assert (
            fault
            in ws.run("verify", docker.derive(f"{ws.name}:x", f"FROM {ws.tag}\n{step}"), code=1).out
        )

    plain = docker.build_plain(ws, f"--build-arg=PIP_INDEX_URL={index.url}")
    assert docker.layers(plain) == docker.layers(ws.tag)
    assert elsewhere().build("--offline", "--locked").json["identity"] == identity


def test_a_source_distribution_is_patched_before_it_is_built(ws, docker, index, repo, release):
    files = projects.NATIVE | {"app/old.py": "o\n", "PKG-INFO": "Name: app\nVersion: 1.0\n"}
    index.add(sdist("app", "1.0", files))
    changes = {"csrc/answer.c": files["csrc/answer.c"].replace("+ 1", "+ 2"), "app/old.py": None}
    ws.write("versions/fix.diff", repo("upstream", files).diff(changes))
    release("app", patches={"app": ["fix.diff"]})
    ws.build()
    assert docker.shell(ws.tag, f"{projects.ANSWER}; find {projects.SITE} -name old.py") == "43"


def test_a_patch_that_cannot_take_effect_is_refused(ws, index, repo, release):
    index.wheel("lib", "1.0", {"lib/a.py": "a\n"})
    ws.write(
        "versions/delete.diff", repo("lib", {"lib/a.py": "a\n", "b": ""}).diff({"lib/a.py": None})
    )
    release("lib", patches={"lib": ["delete.diff"], "libb": ["delete.diff"]})
    ran = ws.check(code=1)
    assert "cannot be deleted" in ran.about("python/lib")
    assert "Did you mean 'lib'?" in ran.about("python/libb")


BINARY = {"lib/a.py": "a\n", "lib/x.so": b"\0old", "lib/large.json": "old" + " " * (4 << 20)}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("rm -f lib/x.so", "cannot be deleted: lib/x.so"),
        ("find . -name METADATA -exec sed -i s/1.0/2.0/ {} +", "cannot be patched: lib-1.0"),
    ],
)
def test_no_change_of_a_script_to_a_wheel_is_lost(ws, index, release, command, cause):
    index.wheel("lib", "1.0", BINARY)
    ws.write("versions/fix.sh", f"echo b >lib/a.py\n{command}\n")
    release("lib", patches={"lib": ["fix.sh"]})
    assert cause in ws.check(code=1).about("python/lib")


def test_a_script_edits_a_wheels_compiled_and_large_files(ws, index, release):
    index.wheel("lib", "1.0", BINARY | {"lib/same.so": b"\0"})
    ws.write("versions/fix.sh", "sed -i s/old/new/ lib/*\n")
    release("lib", patches={"lib": ["fix.sh"]})
    ws.run("lock", "r1")
    assert set(ws.lock()["patched_packages"]["lib"]["changed"]) == {"lib/x.so", "lib/large.json"}
    files = ws.checkout("python/lib")
    assert files["lib/x.so"] == "\0new" and "lib/same.so" not in files


def test_a_diff_that_deletes_a_compiled_file_is_not_called_present(ws, index, repo, release):
    index.wheel("lib", "1.0", BINARY)
    upstream = repo("lib", {"lib/a.py": "a\n", "lib/x.so": "old\n"})
    ws.write("versions/fix.diff", upstream.diff({"lib/a.py": "b\n", "lib/x.so": None}))
    release("lib", patches={"lib": ["fix.diff"]})
    assert "lib/x.so would stay" in ws.check(code=2).about("python/lib patch fix")
    release("lib", patches={"lib": [{"file": "fix.diff", "exclude": ["lib/x.so"]}]})
    assert ws.checkout("python/lib") == {"lib/a.py": "b\n"}
