"""Images from a source that is a folder of the workspace."""

from support import engines, projects
from support.index import wheel

PATH = {"path": "../plugins/mine"}


def test_a_plugin_is_built_to_a_tag_and_again_from_a_bundle(ws, docker, index, elsewhere):
    ws.defaults["base"] = engines.PYTHON_BASE
    for name, content in (projects.PURE | {".gitignore": "local.py", "app/local.py": ""}).items():
        ws.write(f"plugins/mine/{name}", content)
    ws.release(sources={"plugin": PATH | {"build": "wheel"}}, python=projects.PYTHON)
    identity = ws.build().json["identity"]
    show = f"cd {projects.SITE}/app; cat model.py; ls *.py"
    assert docker.shell(ws.tag, show).split("\n") == ["x = 1", "__init__.py", "model.py"]
    assert "no history" in ws.run("status", "r1", "--contains", "a" * 40, code=1).err
    assert "no pull requests" in ws.run("status", "r1", "--contains", "#1", code=2).err

    ws.checkout("plugin")
    (work,) = ws.root.parent.glob("checkout-*")
    (work / "app/model.py").write_text("x = 2\n")
    tried = ws.run("try", "r1", "--source", f"plugin={work}", "--json").json["image"]
    assert docker.shell(tried, show).startswith("x = 2")

    assert elsewhere().build("--offline", "--locked").json["identity"] == identity


def test_an_overlay_takes_files_from_a_folder(ws, docker, base):
    base(wheel("server", "1.0"))
    ws.write("plugins/mine/model.py", "v = 2\n")
    files = [{"source": "mine", "from": "model.py", "to": "model.py"}]
    ws.release(sources={"mine": PATH}, overlay={"packages": {"server": {"files": files}}})
    ws.build()
    assert docker.shell(ws.tag, f"cat {projects.BASE_SITE}/server/model.py") == "v = 2"
