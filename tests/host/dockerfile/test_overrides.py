"""What a workspace may override, and what it may not."""

import re

import pytest

from support import projects
from support.workspace import PROJECT

BUILDER = """
    {{ m.compiling(build.stage ~ ".native", build.env) }} \\
        MOUNT {{ m.unpack_native(build) }} \\
        {{ m.finish_native(build) }}
    """


@pytest.fixture
def own_builder(ws, repo):
    def write(mount="", template=BUILDER, **build):
        ws.write("build/mine.yaml", {"template": "build/mine.j2"})
        ws.write("build/mine.j2", template.replace("MOUNT", mount))
        ws.release(sources={"tool": repo("tool").pin() | {"build": {"with": "mine", **build}}})

    return write


def test_a_builders_own_file_does_not_replace_our_script_of_that_name(ws, own_builder, tmp_path):
    ws.write("build/unpack.sh", "echo mine")
    own_builder("--mount=source=build/unpack.sh,target=/unpack.sh")
    ws.run("render", "r1", "-o", out := tmp_path / "out")
    mounts = re.findall(r"source=(\S+),target=(\S*/unpack.sh)", (out / "Dockerfile").read_text())
    assert {target: (out / source).read_text() for source, target in mounts} == {
        "/unpack.sh": "echo mine",
        "/imgbuild/unpack.sh": (PROJECT / "build/lib/compiler/unpack.sh").read_text(),
    }
    ws.release("other")
    ws.run("check", "other")


@pytest.mark.parametrize(
    "name", ["build/compile.sh", "fetch/apt.sh", "build/lib/layer/seal.sh", "gates/lib/chat.py"]
)
def test_a_file_that_was_meant_to_replace_a_script_is_refused(ws, name):
    ws.release()
    ws.write(name, "# changed")
    assert "delete it" in ws.check(code=2).about(f"workspace {name}")
    assert name in ws.run("lock", "r1", code=2).text


@pytest.mark.parametrize(
    ("file", "mount", "message"),
    [
        ("unpack.sh", '{{ m.scripts("unpack.sh") }}', "rename it"),
        ("unpack.sh", '{{ m.scripts("build/unpack.sh") }}', "rename it"),
        ("mine/unpack.sh", '{{ m.scripts("build/mine/unpack.sh") }}', "over imgbuild's"),
        ("place.sh", "--mount=source=build/place.sh,target=/imgbuild/place.sh", "former path"),
        ("other.sh", "--mount=source=build/seal.sh,target=/seal.sh", "with m.scripts(NAME)"),
    ],
)
def test_a_mount_that_confuses_a_file_with_our_script_is_refused(
    ws, own_builder, file, mount, message
):
    ws.write(f"build/{file}", "echo mine")
    own_builder(mount)
    assert message in ws.check(code=2).out


def test_check_lists_what_is_overridden(ws):
    ws.release()
    for name in ("build/per-run-files.txt", "gates/imports.py", "images/Dockerfile.j2"):
        ws.write(name, (PROJECT / name).read_text() + "\n# mine\n")
    for name in ("build/wheel.yaml", "build/lib/layer/seal.sh"):
        ws.write(name, (PROJECT / name).read_bytes())
    ws.write("build/lib/mine.sh", "")
    assert [one["subject"] for one in ws.check().findings if one["owner"] == "workspace"] == [
        "workspace build/per-run-files.txt",
        "workspace gates/imports.py",
        "workspace images/Dockerfile.j2",
    ]


@pytest.mark.parametrize(
    ("name", "line", "stage"),
    [
        ("images/Dockerfile.j2", r".*outputs\.j2.*", "tool.outputs"),
        ("images/Dockerfile.j2", r".*\.outputs\", .*", "tool.outputs"),
        ("images/Dockerfile.j2", r".*dry-run\.j2.*", "dry-runs"),
        ("images/Dockerfile.j2", r".*files\.j2.*", "workdir"),
        ("build/macros.j2", r".*input\(\"dry-runs\".*", "dry-runs"),
        ("build/ldconfig.j2", r"(?s).*", "ldconfig"),
    ],
)
def test_an_override_that_loses_a_stage_is_refused(ws, repo, name, line, stage):
    build = {"with": "commands", "run": ["touch $OUT/a"], "outputs": ["a"], "dry_run": True}
    ws.release(sources={"tool": repo("tool").pin() | {"build": build}}, user="1000")
    whole = (PROJECT / name).read_text()
    ws.write(name, whole)
    ws.check()
    ws.write(name, re.sub(f"{line}\n", "", whole))
    error = ws.check(code=2).about("templates")
    assert name in error and stage in error


def test_a_builder_that_ignores_an_input_is_refused(ws, own_builder, server):
    template = "FROM root AS {{ build.stage }}.native\n"
    own_builder(template=template, downloads={"x": server.add("x", "x")})
    assert "tool.downloads" in ws.check(code=2).about("templates")


def test_a_builders_stage_that_would_not_reach_the_image_is_refused(ws, own_builder):
    own_builder(template=f"{BUILDER}FROM root AS tool.python\n")
    assert "tool.python" in ws.check(code=2).about("templates")


def test_only_the_wheel_builders_stages_are_given_placeholders(ws, app):
    source = app()
    source.release({"build": projects.SPLIT["build"] | {"template": "build/mine.j2"}})
    ws.write("build/mine.j2", '{% include "build/wheel.j2" %}')
    ws.check()
    ws.write("build/mine.j2", BUILDER.replace("MOUNT", ""))
    assert "placeholders" in ws.check(code=2).about("templates")


def test_a_templates_command_has_a_network_only_if_it_asks(ws, own_builder, tmp_path):
    own_builder(template=f"{BUILDER}run touch /a\n    RUN --network=default touch /b\n")
    ws.run("render", "r1", "-o", tmp_path / "out")
    dockerfile = (tmp_path / "out/Dockerfile").read_text()
    assert "RUN --network=none touch /a\nRUN --network=default touch /b\n" in dockerfile
    assert "RUN --mount=type=secret,id=ca" in dockerfile  # The fetch stages keep theirs.


def test_the_modules_of_the_compiler_wrapper_reserve_no_names(ws, own_builder, tmp_path):
    ws.write("build/cache.py", "# mine")
    own_builder('{{ m.scripts("cache.py") }}')
    ws.run("render", "r1", "-o", out := tmp_path / "out")
    assert "source=build/cache.py,target=/imgbuild/cache.py" in (out / "Dockerfile").read_text()
