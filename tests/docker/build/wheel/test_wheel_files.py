"""What is installed from a source is what its own wheel holds, whether or not files are hidden."""

import pytest

from support import projects
from support.projects import SITE, SPLIT

both_ways = pytest.mark.parametrize("keys", [{}, SPLIT], ids=["whole", "split"])

LISTS_ITS_OPS = """
from pathlib import Path
from setuptools import Extension, setup

ops = sorted(path.stem for path in Path("app/ops").glob("[!_]*.py"))
Path("app/registry.py").write_text(f"OPS = {ops}")
library = Extension("app.lib", ["answer.c"], define_macros=[("OPS", str(len(ops)))])
setup(packages=["app", "app.ops"], ext_modules=[library])
"""
NO_VERSION = projects.PYPROJECT.replace('version = "1.0"', 'dynamic = ["version"]')
ASKS_GIT = """
import subprocess, time
from setuptools import setup

try:
    local = "g" + subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], text=True)
except OSError:
    local = time.strftime("%Y-%m-%d-%H-%M-%S")
open("app/_version.py", "w").write(f"print({local.strip()!r})")
setup(packages=["app"], version="1.0+" + local.strip())
"""


def with_setup(code):
    return projects.PURE | {"setup.py": f"from setuptools import *\n{code}"}


def without_git(ws, docker):
    return docker.derive(f"{ws.name}:base", f"FROM {ws.defaults['base']}\nRUN rm /usr/bin/git")


@both_ways
def test_a_file_that_a_patch_adds_is_seen_by_a_build_that_lists_files(ws, docker, app, keys):
    files = {"setup.py": LISTS_ITS_OPS, "answer.c": "int answer(void) { return OPS; }"}
    source = app(projects.PURE | files | {"app/ops/__init__.py": "", "app/ops/add.py": "a = 1\n"})
    source.release(keys)
    ws.build()
    ws.write("versions/mul.diff", source.diff({"app/ops/mul.py": "print('mul')\n"}))
    source.release(keys | {"patches": ["mul.diff"]})
    ws.build()
    ops = "python -c 'import app.ops.mul, app.registry as r; print(r.OPS)'"
    assert docker.shell(ws.tag, f"{projects.ANSWER}; {ops}") == "2\nmul\n['add', 'mul']"


@both_ways
def test_each_file_is_where_the_wheel_has_it_or_is_left_out(ws, docker, app, index, keys):
    index.wheel("kernels", "1.0", {"app/cute/__init__.py": "#theirs\n"})
    packages = 'packages=["app", "app.shared", "extra"], package_dir={"extra": "app/moved"}'
    files = {"app/cute/__init__.py": "ours\n", "app/moved/tool.py": "#moved\n", "app/notes.txt": ""}
    source = app(with_setup(f"setup({packages})") | files | {"docs/shared/a.py": "linked\n"})
    (source.path / "app/shared").symlink_to("../docs/shared")
    source.commit("link")
    edits = [("app/cute/__init__.py", "ours", "ours2"), ("app/moved/tool.py", "moved", "moved2")]
    patched = keys | {"patches": [ws.edits("fix", *edits)]}
    accept = {"not-installed": ["app:app/cute/__init__.py"]}
    source.release(patched, python={"packages": ["kernels"]}, accept=accept)
    ws.build()
    found = docker.shell(ws.tag, f"cd {SITE}; grep -rI --exclude=*.pyc . app extra | sort")
    assert found.splitlines() == [
        "app/cute/__init__.py:#theirs",
        "app/model.py:x = 1",
        "app/shared/a.py:linked",
        "app/templates/chat.jinja:a data file",
        "extra/tool.py:#moved2",
    ]


def test_a_build_may_run_a_file_of_its_package(ws, docker, app):
    setup = "import runpy; runpy.run_path('app/gen/make.py'); setup(packages=['app'])"
    app(with_setup(setup) | {"app/gen/make.py": "open('app/made.py', 'w').write('print(7)')"})
    ws.build()
    assert docker.shell(ws.tag, "python -m app.made") == "7"


@pytest.mark.parametrize(
    ("code", "run"),
    [
        ("import runpy; runpy.run_path('app/model.py'); setup(packages=['app'])", []),
        ("setup(packages=['app'] if 'x' in open('app/model.py').read() else [])", []),
        ("import os; os.system('grep -q x app/model.py'); setup(packages=['app'])", []),
        ("setup(packages=['app']); import os; os.system('cksum build/lib/app/model.py')", []),
        ("setup(packages=['app'], scripts=['app/model.py'])", []),
        ("open('app/model.py', 'a').write('#'); setup(packages=['app'])", []),
        ("f = open('app/model.py', 'r+'); f.read(); f.truncate(0); f.close(); setup()", []),
        ("setup(packages=['app'])", [f"sed -i s/1/2/ $OUT{SITE}/app/model.py"]),
    ],
    ids=[
        "runs",
        "reads",
        "child reads",
        "reads a copy",
        "script",
        "appends",
        "rewrites",
        "commands",
    ],
)
def test_a_build_that_uses_a_hidden_file_fails_with_its_name(ws, docker, app, code, run):
    app(with_setup(code)).release({"build": SPLIT["build"] | {"run": run}})
    said = ws.build(code=4).json["error"]
    assert "app/model.py, which 'not_native' hides" in said
    assert docker.tags(ws.name) == set()


def test_a_split_build_has_the_files_of_a_whole_one(ws, docker, app):
    project = NO_VERSION + 'readme = "README.md"\n[project.scripts]\napp = "app.model:main"\n'
    files = {"pyproject.toml": project, "setup.py": ASKS_GIT, "README.md": "Read me.\n"}
    source = app(projects.PURE | files | {"LICENSE.md": "Free.\n", "app/tool.py": ""})
    (source.path / "app/tool.py").chmod(0o755)
    source.commit("executable")
    edits = [("app/model.py", "1", "2"), ("README.md", "Read", "Skip")]
    found = []
    for keys in ({}, SPLIT):
        source.release(keys | {"patches": [ws.edits("fix", *edits)]})
        ws.build()
        listing = "find /opt/venv -type f -printf '%m ' -exec sha256sum {} \\; | sort -k 3"
        found.append(docker.shell(ws.tag, f"{listing}; python -m app._version").splitlines())
    assert found[0] == found[1]
    assert found[1][-1] == f"g{source.head[:7]}"
    assert any(f"/app-1.0+g{source.head[:7]}.dist-info/METADATA" in line for line in found[1])


@pytest.mark.smoke
def test_a_commit_that_is_compiled_in_cannot_be_split(ws, docker, app):
    macro = "define_macros=[('V', '\"%s\"' % os.environ['SETUPTOOLS_SCM_PRETEND_VERSION'])]"
    setup = (
        "import os\nsetup(packages=['app'], version=os.environ['SETUPTOOLS_SCM_PRETEND_VERSION'],"
        f" ext_modules=[Extension('app.lib', ['v.c'], {macro})])"
    )
    source = app(with_setup(setup) | {"pyproject.toml": NO_VERSION, "v.c": "char v[] = V;"})
    source.release({"build": SPLIT["build"] | {"version": "1+g{commit}"}})
    assert f"writes the commit into {SITE}/app/lib" in ws.build(code=4).json["error"]


def test_a_patched_file_that_the_metadata_holds_cannot_be_a_thin_layer(ws, docker, app):
    project = projects.PYPROJECT + 'readme = "app/README.md"\n'
    source = app(projects.PURE | {"pyproject.toml": project, "app/README.md": "old\n"})
    source.release(SPLIT | {"patches": [ws.edits("fix", ("app/README.md", "old", "new"))]})
    assert "metadata comes from the patched app/README.md" in ws.build(code=4).json["error"]


def test_a_short_commit_in_a_text_file_cannot_be_split(ws, docker, app):
    command = "git rev-parse HEAD | cut -c-6 | tr a-f A-F >app/build.py"
    setup = f"import sys, os\nif 'bdist_wheel' in sys.argv: os.system({command!r})\n"
    app(with_setup(setup + "setup(packages=['app'])")).release(SPLIT)
    assert f"writes the commit into {SITE}/app/build.py" in ws.build(code=4).json["error"]


def test_a_build_may_ask_git_for_a_submodule_that_is_left_out(ws, docker, app):
    command = "git submodule update --init csrc/rocm && git diff --exit-code HEAD"
    source = app(
        with_setup(f"import os; assert not os.system({command!r}); setup(packages=['app'])")
    )
    source.submodules["csrc/rocm"] = ("../no-such-repository", source.head)
    source.commit("submodule")
    source.release({"skip_submodules": ["csrc/rocm"]})
    assert ws.build().json["tags"]


def test_a_version_that_falls_back_to_the_clock_is_refused(ws, docker, app):
    source = app(projects.PURE | {"pyproject.toml": NO_VERSION, "setup.py": ASKS_GIT})
    source.release(base=without_git(ws, docker))
    assert "contains today's date" in ws.build(code=4).json["error"]


@pytest.mark.parametrize("has_git", [True, False], ids=["git", "no git"])
def test_only_a_project_that_asks_for_gits_file_list_gets_it(ws, docker, repo, real_index, has_git):
    sources = {}
    for name, to_build in {"asks": ["setuptools-scm"], "other": []}.items():
        project = projects.requiring(to_build=to_build).replace('"app"', f'"{name}"')
        files = {"pyproject.toml": project, f"{name}/__init__.py": "", f"{name}/chat.jinja": ""}
        build = {"with": "wheel", "not_native": ["/{package}/**"]}
        sources[name] = repo(name, files).pin() | {"build": build}
    base = {} if has_git else {"base": without_git(ws, docker)}
    ws.release(sources=sources, python=projects.PYTHON, as_of="2026-09-07", **base)
    ws.build()
    assert docker.shell(ws.tag, f"cd {SITE}; ls */chat.jinja") == "asks/chat.jinja"


def test_hiding_files_from_a_builder_that_cannot_check_it_is_a_warning(ws, commands):
    commands("cp README $OUT", build={"not_native": ["README"]})
    assert "hides nothing" in ws.check().about("tool not_native")
