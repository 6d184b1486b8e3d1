"""Overlays as people write them: scripts that run in the base, whole folders, and new Python."""

import re

import pytest

from support import projects
from support.index import wheel
from support.projects import BASE_SITE as SITE

SERVER = {
    "server/__init__.py": "",
    "server/tiles.py": "block = 64\n",
    "server/old.py": "",
    "server/_version.py": "v = 1\n",
    "server/_C.so": "compiled",
}


def overlay(ws, python=None, sources=None, **package):
    keys = {"python": projects.PYTHON | python} if python else {}
    ws.release(overlay={"packages": {"server": package}}, sources=sources or {}, **keys)


def test_all_that_a_script_changes_in_the_base_is_locked(ws, docker, base, tmp_path, elsewhere):
    base(wheel("server", "1.0", SERVER), wheel("other", "1.0"))
    ws.write("versions/patches/lib/value.txt", "16")
    ws.write(
        "versions/patches/edit.py",
        f"""
        import os, pathlib, socket, server.tiles
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        value = pathlib.Path(__file__).with_name("lib").joinpath("value.txt").read_text()
        if server.tiles.block == 32:
            pathlib.Path(server.tiles.__file__).write_text(f"block = {{value}}")
            pathlib.Path("{SITE}/other/__init__.py").write_text("VERSION = 'patched'")
            os.remove("{SITE}/server/_C.so")
            os.symlink("tiles.py", "link.py")
            os.makedirs("/opt{tmp_path}")
            pathlib.Path("/opt{tmp_path}/made").write_text("made")
        """,
    )
    overlay(ws, patches=[ws.edits("first", ("tiles.py", "64", "32")), "patches/edit.py"])
    built = ws.build()
    assert f"scripts delete {SITE}/server/_C.so" in ws.check().about("overlay")
    code = "import other, server.link as t; print(t.block, other.VERSION)"
    said = docker.shell(
        ws.tag, f"python3 -c '{code}'; find {SITE} -name _C.so; cat /opt{tmp_path}/made"
    )
    assert said == "16 patched\nmade"
    assert "in the base" not in ws.build().err
    assert elsewhere().build("--offline", "--locked").json["identity"] == built.json["identity"]


def test_a_script_in_the_base_is_held_to_the_rules_of_any_script(ws, docker, base):
    base(wheel("server", "1.0", SERVER), wheel("other", "1.0"))
    scripts = {
        "misses": (f"sed -i s/absent/x/ {SITE}/other/__init__.py; echo no match", "no match"),
        "appends": ("echo x >>/etc/motd", "a second run of the script changes /etc/motd"),
        "fails": ("echo broken; exit 3", "exited with status 3\nbroken"),
        "lacks": ("echo a >a.txt\nabsent-tool\ntrue", "lacks.sh:2: the command could not be run"),
    }
    for name, (text, _) in scripts.items():
        ws.write(f"versions/{name}.sh", text)
    overlay(ws, patches=[f"{name}.sh" for name in scripts])
    ran = ws.check(code=1)
    for name, (_, message) in scripts.items():
        assert ran.about(f"server patch {name}").startswith("error")
        assert message in ran.about(f"server patch {name}")


def test_a_folder_is_copied_from_a_source_or_the_workspace(ws, docker, base, repo):
    base(wheel("server", "1.0", SERVER))
    ws.write("versions/mine/tiles.py", "block = 8\n")
    sources = {
        "up": repo("up", {"python/models/a.py": "a = 1\n", "python/models/b/c.py": ""}).pin()
    }
    files = [
        {"source": "up", "from": "python/models/", "to": "models"},
        {"from": "mine", "to": "."},
    ]
    overlay(ws, sources=sources, files=files)
    tree = ws.checkout("server")
    assert tree["tiles.py"] == "block = 8\n" and {"models/a.py", "models/b/c.py", "old.py"} < {
        *tree
    }


@pytest.fixture
def fork(repo):
    tracked = {name: text for name, text in SERVER.items() if "/_" not in name or "init" in name}
    made = repo("fork", tracked | {"csrc/kernel.cu": "1", "tests/helper.cu": "1"})
    made.built = made.head
    made.change({"server/tiles.py": "block = 8\n", "server/old.py": None, "tests/helper.cu": "2"})
    return made


@pytest.mark.parametrize("version", ["1.0", "1.1.dev3+g{commit}.cu130"])
def test_python_from_keeps_what_the_bases_build_made(ws, docker, base, fork, elsewhere, version):
    fork.git("tag", "v1.0", fork.built)
    base(wheel("server", version.format(commit=fork.built[:9]), SERVER))
    overlay(ws, sources={"fork": fork.pin()}, python_from="fork")
    ws.build()
    said = docker.shell(ws.tag, f"cd {SITE}/server; cat tiles.py; ls *.*")
    assert said.split() == ["block", "=", "8", "_C.so", "__init__.py", "_version.py", "tiles.py"]
    elsewhere().run("check", "r1", "--offline", "--locked")


def test_python_from_refuses_other_native_sources(ws, docker, base, fork):
    base(wheel("server", "1.0", SERVER))
    fork.change({"csrc/kernel.cu": "2"})
    sources = {"fork": fork.pin()}
    overlay(ws, sources=sources, python_from="fork")
    said = ws.check(code=1).about("server python_from")
    assert "is unknown" in said and "old.py" in said and "built_from" in said

    given = {"source": "fork", "built_from": fork.built}
    overlay(ws, sources=sources, python_from=given)
    assert "differs in 1 native source: csrc/kernel.cu" in ws.check(code=1).about(
        "server python_from"
    )
    overlay(ws, sources=sources, python_from=given | {"native_may_differ": True})
    assert ws.check().about("server python_from").startswith("ok: accepted")

    fork.change({"csrc/kernel.cu": "1", "server/inside.cu": "1"})
    overlay(ws, sources={"fork": fork.pin()}, python_from=given)
    assert "server/inside.cu" in ws.check(code=1).about("server python_from")


def test_python_from_needs_no_commit_for_a_package_with_no_binaries(ws, docker, base, repo):
    base(wheel("server", "1.0", {"server/__init__.py": ""}))
    fork = repo("fork", {"server/__init__.py": "x = 1\n"})
    overlay(ws, sources={"fork": fork.pin()}, python_from="fork")
    assert ws.check().about("server python_from").startswith("ok")


def test_python_from_needs_what_the_source_has_come_to_require(ws, docker, base, repo, index):
    def project(*requires):
        return {"pyproject.toml": projects.requiring(*requires)}

    base(wheel("server", "1.0"), wheel("old", "1.0"))
    index.wheel("new", "1.0")
    fork = repo("fork", {"server/__init__.py": ""} | project("old", "never-there"))
    fork.git("tag", "v1.0")
    fork.change(project("old>=2", "never-there", "new", "other; sys_platform == 'win32'"))
    overlay(ws, sources={"fork": fork.pin()}, python_from="fork")
    said = ws.check(code=1).about("server requirements")
    assert re.findall(r"requires (\S+) .*, and the image (.*) Add", said) == [
        ("old>=2", "has version 1.0"),
        ("new", "does not have it"),
    ]
    python = {"packages": ["new"], "overrides": ["old==1.0"]}
    overlay(ws, python=python, sources={"fork": fork.pin()}, python_from="fork")
    ws.check()

    computed = "import setuptools\nsetuptools.setup(install_requires=compute())\n"
    fork.change({"pyproject.toml": None, "setup.py": computed})
    overlay(ws, sources={"fork": fork.pin()}, python_from="fork")
    assert "setup.py may ask for more" in ws.check(code=1).about("server requirements")


def test_a_package_of_the_base_goes_only_if_the_release_answers_for_its_users(
    ws, docker, base, index
):
    server = wheel("server", "1.0", SERVER, requires=["torch==1.0", "cache"])
    base(server, wheel("torch", "1.0"), wheel("cache", "1.0"))
    index.wheel("torch", "2.0")
    python = {"packages": ["torch==2.0"], "remove": ["cache"]}
    overlay(ws, python=python)
    refused = ws.check(code=1)
    assert "by 2.0, and server may have been compiled against it" in refused.about("python torch")
    assert "add torch==2.0 to 'python.overrides'" in refused.about("python torch")
    assert "is removed, and the base requires cache (server)" in refused.about("python cache")

    python |= projects.PYTHON | {"overrides": ["torch==2.0"], "exclude": ["cache"]}
    ws.release(overlay={}, python=python, accept={"compiled-against": ["torch"]})
    ws.build()
    assert docker.shell(ws.tag, f"find {SITE} -name 'cache*'") == ""

    overlay(ws, python={"remove": ["cahce"]})
    assert "Did you mean 'cache'?" in ws.check(code=2).about("python")
    index.wheel("cache", "1.0")
    index.wheel("user", "1.0", requires=["cache"])
    overlay(ws, python={"remove": ["cache"], "packages": ["user"]})
    assert "a package that is added requires it" in ws.check(code=1).about("python")


def test_a_patch_of_a_package_that_is_replaced_is_refused(ws, docker, base, index):
    base(wheel("server", "1.0", SERVER))
    index.wheel("server", "2.0")
    overlay(
        ws, python={"packages": ["server==2.0"]}, patches=[ws.edits("t", ("tiles.py", "64", "32"))]
    )
    assert "but the overlay changes server" in ws.check(code=1).about("python server")


def test_a_script_adds_to_the_variables_of_the_base(ws, docker, base):
    base(wheel("server", "1.0", SERVER))
    ws.write("versions/fix.sh", 'echo "$PATH" | cat >path.txt\n')
    overlay(ws, patches=[{"file": "fix.sh", "env": {"PATH": "/mine:$PATH"}}])
    assert ws.checkout("server")["path.txt"].startswith("/mine:/")
