"""Projects in subfolders, and sources that share a tree or need one another."""

import pytest

from support import projects


def project(name, folder, **files):
    pyproject = projects.PYPROJECT.replace('"app"', f'"{name}"')
    own = {"pyproject.toml": pyproject, f"{name}/__init__.py": "", f"{name}/model.py": "x = 1\n"}
    return {f"{folder}/{path}": text for path, text in (own | files).items()}


@pytest.mark.parametrize("not_native", [[], ["/{package}/**"]], ids=["whole", "split"])
def test_one_repository_gives_two_wheels_of_which_one_needs_the_other(
    ws, docker, repo, git_server, index, server, not_native
):
    index.wheel("helper", "1.0")
    setup = (
        "import core.model, helper, setuptools\n"
        "open('plugin/made.py', 'w').write(f'x = {core.model.x}')\n"
        "setuptools.setup(packages=['plugin'], package_data={'plugin': ['*.bin']})"
    )
    files = project("core", "python") | project("plugin", "plugin", **{"setup.py": setup})
    files["python/pyproject.toml"] = projects.requiring("helper").replace('"app"', '"core"')
    made = repo("both", files)
    build = {"with": "wheel", "not_native": not_native}
    downloads = {"plugin/plugin/table.bin": server.add("table", "table")}
    plugin = {"subdir": "plugin", "needs": ["core"], "requires": ["core"], "downloads": downloads}

    def built(value):
        patch = ws.edits("x", ("python/core/model.py", "x = 1", f"x = {value}"))
        core = {"url": git_server.url(made), "ref": "main", "patches": [patch]}
        sources = {
            "plugin": {"from": "core", "build": build | plugin | {"dry_run": True}},
            "core": core | {"build": build | {"subdir": "python", "dry_run": True}},
        }
        ws.release(sources=sources, python=projects.PYTHON)
        said = ws.build().err
        code = "import core.model, plugin.made; print(core.model.x, plugin.made.x)"
        seen = docker.shell(ws.tag, f"python -c '{code}'; cat {projects.SITE}/plugin/table.bin")
        assert seen == f"{value} {value}\ntable"
        return said

    assert built(2).count("fetch both") == 1
    built(3)


def test_commands_run_in_the_subfolder_against_a_needed_library(ws, docker, repo, server):
    library = repo("lib", {"a.c": "int a(void) { return 7; }"})
    tool = repo("tool", {"src/main.c": "int a(void); int main(void) { return a() - N; }"})
    compile_library = [
        "mkdir -p $OUT/usr/local/lib",
        "cc -shared a.c -o $OUT/usr/local/lib/liba.so",
    ]
    build = {
        "with": "commands",
        "subdir": "src",
        "needs": ["lib"],
        "downloads": {"third_party/n.h": server.add("n.h", "#define N 7\n")},
        "run": ["cc -include ../third_party/n.h main.c -la -o $OUT/tool", "$OUT/tool"],
    }
    sources = {
        "tool": tool.pin() | {"build": build},
        "lib": library.pin() | {"build": {"with": "commands", "run": compile_library}},
    }
    ws.release(sources=sources)
    ws.build()
    assert docker.shell(ws.tag, "/tool && echo ran") == "ran"


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ({"build": {"with": "wheel", "needs": ["b"]}}, "circular 'needs': a -> b -> a"),
        ({"build": {"with": "wheel", "needs": ["a"]}}, "circular 'needs': a -> a"),
        ({"build": {"with": "wheel", "needs": ["c"]}}, "a needs 'c', which is not a source"),
        ({"build": {"with": "wheel", "subdir": "pyhton"}}, "the tree has no folder pyhton"),
        ({"build": "wheel"}, "Set 'build.subdir' to one of: python"),
        ({"from": "b", "build": "wheel"}, "with 'from', the 'url' is that of b"),
        ({"build": {"with": "commands", "replaces": ["nvidia/x.so"]}}, "no installed wheel has"),
        ({"build": {"with": "commands", "downloads": {"python": "file:///x"}}}, "cannot be a file"),
    ],
)
def test_sources_that_do_not_fit_together_are_refused_by_check(ws, repo, index, first, message):
    pin = repo("a", project("a", "python")).pin()
    second = {"build": {"with": "commands", "run": ["true"], "needs": ["a"]}}
    ws.release(sources={"a": pin | first, "b": pin | second}, python=projects.PYTHON)
    ran = ws.check(code=None)
    assert ran.code in (1, 2) and message in ran.out
