import re

import pytest

from support import engines, projects


@pytest.fixture
def own_base(ws, docker):
    """BuildKit lets a build join a step that another runs with no cache, as `reproduce` does. That
    step would count as run here, so these tests share none."""
    ws.defaults["base"] = docker.derive(
        f"{ws.name}:base", f"FROM {engines.BASE}\nENV FOR={ws.name}"
    )


@pytest.fixture
def source(ws, own_base, app):
    """Built once, from C that no cache has seen."""
    unique = {"csrc/answer.c": projects.NATIVE["csrc/answer.c"] + f'char *id = "{ws.name}";\n'}
    made = app(projects.NATIVE | unique)
    whole = made.release
    made.release = lambda source=None: whole(projects.SPLIT | (source or {}))
    made.release()
    assert "app.native" in ran(ws.build())
    return made


def ran(build):
    stages = set(re.findall(r"^(\S+): done in", build.err, re.MULTILINE))
    stages -= {"base.listing", "composition", "export", "lock"}
    return {s for s in stages if not s.endswith((".save", ".unpack"))}


def last_log(ws):
    return max((ws.root / ".imgbuild/r1/logs").glob("*-build.log")).read_text()


def test_nothing_is_built_again_for_the_same_release_or_one_that_extends_it(ws, source):
    again = ws.build()
    assert again.err == "nothing has changed since the last build\n"
    assert again.gates["identity"]["reused"]
    assert not ws.run("verify", "r1", "--json").gates["identity"]["reused"]

    ws.write("versions/r2.yaml", {"extends": "versions/r1", "env": {"A": "1"}})
    extending = ws.build(release="r2")
    assert "nothing to compile" in extending.err and not ran(extending)


def test_changes_to_python_files_cost_only_their_own_layers(ws, docker, source):
    before = docker.layers(ws.tag)
    for value in ("2", "3"):
        source.release({"patches": [ws.edits("fix", ("app/model.py", "1", value))]})
        build = ws.build()
        assert ran(build) <= {"app.patched"} and "nothing to compile" in build.err
        assert "changed patch app fix" in build.err
        never_checked = (
            "python --check-hash-based-pycs never -c 'import app.model; print(app.model.x)'"
        )
        assert docker.shell(ws.tag, never_checked) == value
    assert docker.layers(ws.tag)[:-2] == before[:-2]

    source.change({"app/model.py": f"x = {ws.name!r}\n"})
    source.release()
    assert ran(ws.build()) == {"app.python", "app.patched"}

    ws.write("versions/delete.diff", source.diff({"app/model.py": None}))
    source.release({"patches": ["delete.diff"]})
    ws.build()
    assert docker.shell(ws.tag, "find /opt/venv -name 'model*'") == ""


def test_a_patch_to_a_generator_compiles_only_its_file(ws, docker, source):
    unique = f"return 6; }} int _{ws.name[-8:]}_;"
    source.release({"patches": [ws.edits("kernel", ("csrc/generate.py", "return 41; }", unique))]})
    build = ws.build()
    assert "to compile: app" in build.err
    assert "ccache: 1 compiled, 1 from the cache" in last_log(ws)
    assert docker.shell(ws.tag, projects.ANSWER) == "7"


def test_a_change_to_one_source_leaves_the_others_stages_alone(ws, own_base, repo):
    one, two = repo("one", {"a": ws.name}), repo("two", {"b": ws.name})

    def build():
        settings = {"with": "commands", "run": ["cp * $OUT"]}
        sources = {r.path.name: r.pin() | {"build": settings} for r in (one, two)}
        ws.release(sources=sources, gates=projects.NO_GATES)
        return ran(ws.build())

    assert build() >= {"one.native", "two.native"}
    two.change({"b": f"{ws.name} changed"})
    assert build() == {"two.native", "ldconfig"}


def test_an_incremental_build_equals_a_clean_one_which_spares_the_compiler_cache(ws, source):
    source.release({"patches": [ws.edits("fix", ("app/model.py", "1", "2"))]})
    identity = ws.build().json["identity"]
    result = ws.run("reproduce", "r1", "--json")
    assert result.json["first"] == result.json["second"] == identity
    assert "ccache: 2 compiled, 0 from the cache" in last_log(ws)
    source.change({"unread.txt": "native, as all that is not known to be otherwise"})
    source.release()
    ws.build()
    assert "ccache: 0 compiled, 2 from the cache" in last_log(ws)


def test_a_build_that_does_not_repeat_is_traced_to_the_elf_section(ws, docker, commands):
    commands(
        'echo "const char id[] = \\"$(cat /proc/sys/kernel/random/uuid)\\";" >a.c',
        "gcc -shared a.c -o $OUT/liba.so",
        "cp README $OUT",
    )
    said = ws.run("reproduce", "r1", code=1).out
    assert re.search(r"layer \d+ \(tool.native\):\n  /liba.so: .*section .rodata", said)
    assert "README" not in said
