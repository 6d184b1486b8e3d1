"""A file that a patch changes inside a package must reach the image."""

import pytest

from gates.lib import shipped
from gates.lib.probe import Image
from imgbuild.cuda.arch import Arch
from imgbuild.gating.patched import patched_files
from imgbuild.recipe.load import load
from imgbuild.recipe.lock_reader import read_lock
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store
from support import projects

OLD = "import ops\nx = 1\n"
NEW = "import ops\nx = 2\n"
TREE = {"src/app/__init__.py": "", "src/app/model.py": OLD}
COMPILED = {"app/_C.so": ""}


@pytest.fixture
def problems(ws, repo, tmp_path, monkeypatch):
    """What the gate says if a patch writes NEW to a path, and the build installs some files."""
    site = tmp_path / "site"
    monkeypatch.setattr("gates.lib.changes.SITE", str(site))
    monkeypatch.setattr(Image, "built_by", lambda _: {"app": [*site.rglob("*.*")]})

    def run(path, installed, tree="app"):
        source = repo("app", TREE)
        ws.write("versions/fix.diff", source.diff({path: NEW}))
        build = {"with": "commands", "run": ["cp -r src $OUT"]}
        ws.release(sources={"app": source.pin() | {"build": build, "patches": ["fix.diff"]}})
        ws.run("lock", "r1")
        workspace = Workspace(ws.root)
        files = patched_files(load(workspace, "r1"), read_lock(workspace.lock("r1")), Store())
        package = "app" if tree == "app" else "host/third_party/app"
        for name, text in ({f"{package}/__init__.py": ""} | installed).items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        files = [file | {"tree": tree} for file in files]
        image = Image(Arch.parse("12.1a"), {}, [], patched_files=files)
        return "".join(shipped.problems(image)).replace(f"{site}/", "")

    return run


@pytest.mark.parametrize(
    ("path", "installed"),
    [
        ("src/app/model.py", {"app/model.py": NEW}),
        ("src/app/model.py", {"other/model.py": NEW}),
        ("src/app/model.py", {"app/model.py": "import app.ops\nx = 2\n"}),
        ("src/app/model.py", {"app/model.abi3.so": ""}),
        ("src/app/tests/data.json", {}),
        ("src/app/DESIGN.md", {}),
        ("src/app/csrc/kernel.cu", COMPILED),
        ("scripts/release.py", {}),
        ("tests/__init__.py", {}),
    ],
    ids=[
        "same",
        "moved",
        "rewritten",
        "compiled",
        "test",
        "document",
        "input",
        "outside",
        "new-tests",
    ],
)
def test_a_patched_file_that_is_installed_or_not_needed_passes(problems, path, installed):
    assert problems(path, installed) == ""


@pytest.mark.parametrize(
    ("path", "installed", "problem"),
    [
        ("src/app/new/ops.py", {}, "does not install app/new/ops.py"),
        ("src/plugin/__init__.py", {}, "does not install plugin/__init__.py"),
        ("src/app/prompts/system.md", {}, "does not install app/prompts/system.md"),
        ("src/app/jit/new.cu", {}, "does not install app/jit/new.cu"),
        ("src/app/jit/new.cu", COMPILED | {"app/jit/old.cuh": ""}, "does not install"),
        ("src/app/model.py", {"app/model.py": OLD}, "app/model.py does not have the change"),
        ("src/app/model.py", {"app/model.py": "generated"}, "does not have the change"),
    ],
)
def test_a_patched_file_that_is_lost_is_refused(problems, path, installed, problem):
    assert problem in problems(path, installed)


def test_a_dependencys_package_is_found_inside_the_projects(problems):
    message = problems("src/app/new.py", {}, tree="app/kernels")
    assert "does not install host/third_party/app/new.py" in message
    assert "'app/kernels:src/app/new.py'" in message


@pytest.mark.parametrize("keys", [{}, projects.SPLIT], ids=["whole", "split"])
def test_a_data_file_that_the_wheel_leaves_out_gets_no_tag(ws, docker, app, keys):
    source = app()
    added = {"app/lists/vocab.json": "[]\n", "app/templates/new.jinja": "new\n"}
    ws.write("versions/vocab.diff", source.diff(added))
    keys = keys | {"patches": ["vocab.diff"]}
    source.release(keys)
    [problem, advice] = ws.build(code=1).gates["identity"]["detail"].split("\n")
    assert problem.endswith(f"does not install {projects.SITE}/app/lists/vocab.json")
    assert "add 'app:app/lists/vocab.json' to the list 'accept.not-installed'" in advice
    source.release(keys, accept={"not-installed": ["app:app/lists/vocab.json"]})
    ws.build()
