"""Whatever decides an image is in its build key."""

import json

import pytest

from imgbuild.engine.client import Engine
from imgbuild.pipeline import build as pipeline
from support import projects
from support.workspace import Workspace

OWN_BUILDER = """
    {{ m.compiling(build.stage ~ ".native", build.env) }} \\
        --mount=source=build/mine/make.sh,target=/make.sh {{ m.unpack_native(build) }} \\
        && mkdir -p /out && sh /make.sh >/out/made \\
        {{ m.finish_native(build) }}
    """
FAILS_UNTIL_TOLD = {"probe": "command", "args": {"run": "false"}}


def image_template(value):
    block = f"{{% block environment %}}\nENV FROM_TEMPLATE={value}\n{{% endblock %}}\n"
    return '{% extends "images/Dockerfile.j2" %}\n' + block


def with_steps(ws, steps):
    block = f"{{% block layers %}}\n{steps}\n{{% endblock %}}"
    ws.write("images/own/image.yaml", {})
    ws.write("images/own/Dockerfile.j2", '{% extends "images/Dockerfile.j2" %}' + block)
    ws.release(extends="images/own")


@pytest.fixture
def own_files(ws, repo):
    """A release whose image extends another's template, and whose builder mounts a script."""
    ws.write("images/low/image.yaml", {"cuda_arch": "9.0a"})
    ws.write("images/low/Dockerfile.j2", image_template("one"))
    ws.write("images/high/image.yaml", {"extends": "images/low"})
    ws.write("images/high/Dockerfile.j2", '{% extends "images/low/Dockerfile.j2" %}')
    ws.write("build/mine.yaml", {"extends": "build/mine/defaults"})
    ws.write("build/mine/defaults.yaml", {"template": "build/mine/stage.j2"})
    ws.write("build/mine/stage.j2", OWN_BUILDER)
    ws.write("build/mine/make.sh", "echo one")
    sources = {"app": repo().pin() | {"build": "mine"}}
    return lambda: ws.release(extends="images/high", sources=sources)


@pytest.mark.smoke
def test_an_edit_of_any_template_or_script_is_built(ws, docker, own_files):
    own_files()
    ws.build()
    ws.write("images/low/Dockerfile.j2", image_template("two"))
    assert "changed file images/low/Dockerfile.j2" in ws.build().err
    ws.write("build/mine/make.sh", "echo two")
    assert "to compile: app" in ws.build().err
    assert docker.shell(ws.tag, "echo $FROM_TEMPLATE $(cat /made)") == "two two"


def test_a_change_to_imgbuild_that_renders_differently_is_built(ws, docker, monkeypatch):
    ws.release()
    ws.build()
    monkeypatch.setattr("imgbuild.dockerfile.plan.labels", lambda recipe, lock: {})
    assert "nothing has changed" not in ws.build(code=1).err


def test_a_bundle_holds_every_file_that_the_build_reads(ws, tmp_path, own_files):
    own_files()
    ws.run("bundle", "r1", "-o", tmp_path / "r1.tar")
    other = Workspace(tmp_path / "other")
    other.run("bundle", "--load", tmp_path / "r1.tar")
    for workspace in (ws, other):
        workspace.run("render", "r1", "--offline", "--locked", "-o", workspace.root / "out")
    assert other.read("out/Dockerfile") == ws.read("out/Dockerfile")
    assert other.read("out/build/mine/make.sh") == "echo one"


@pytest.mark.smoke
def test_a_candidate_from_other_settings_is_not_promoted(ws, docker, commands):
    def release(run="echo $A >$OUT/a", value="1", **keys):
        commands(run, build={"env": {"A": value}}, **{"env": {"B": "1"}} | keys)

    release(gates={"later": FAILS_UNTIL_TOLD})
    ws.build(code=1)
    for keys, subject in (
        ({"value": "2"}, "build tool env A"),
        ({"run": "touch $OUT/a"}, "build tool run"),
        ({"env": ws.defaults["env"]}, "env B"),
    ):
        release(**keys)
        assert f"\n{subject}: " in ws.run(
            "verify", "r1", "--promote", "--json", code=1
        ).out.replace("\\n", "\n")
        assert docker.tags(ws.name) == {"r1-candidate"}
        changes = ws.run("diff", f"{ws.tag}-candidate", "r1", "--json").json["changes"]
        assert [change["subject"] for change in changes] == [subject]
    release()
    assert ws.run("diff", f"{ws.tag}-candidate", "r1").out == "No differences.\n"
    ws.run("verify", "r1", "--promote")
    assert "r1" in docker.tags(ws.name)


def test_verifying_an_image_from_other_settings_says_so(ws, docker, commands):
    commands("touch $OUT/a", build={"env": {"TOKEN": "s3cret"}})
    ws.build()
    assert "s3cret" not in json.dumps(docker.inspect(ws.tag))
    commands("touch $OUT/b", build={"env": {"TOKEN": "s3cret"}})
    assert "what differs: build tool run" in ws.run("verify", "r1").err


def test_the_key_is_of_the_patch_that_was_built(ws, docker, repo, monkeypatch):
    def patch(value):
        return ws.edits("fix", ("README", "app", value))

    build = {"with": "commands", "run": ["cp README $OUT"]}
    ws.release(sources={"app": repo().pin() | {"patches": [patch("meant")], "build": build}})
    resolve = pipeline.resolve
    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(pipeline, "resolve", lambda *given: patch("edited") and resolve(*given))
        ws.build()
    assert docker.shell(ws.tag, "cat /README") == "edited"
    patch("meant")
    ws.build()
    assert docker.shell(ws.tag, "cat /README") == "meant"


@pytest.mark.parametrize(
    "text",
    ["--source=build/out", "--mount=source=build/../../escaped,target=/x", "a <<END", "\\"],
)
def test_a_value_that_looks_like_a_mount_is_text(ws, tmp_path, commands, text):
    (tmp_path / "escaped").write_text("")
    commands(text, build={"env": {"ARGS": text}, "outputs": [text]}, env={"ARGS": text})
    ws.run("render", "r1", "-o", tmp_path / "deep/er/out")
    assert [path.name for path in (tmp_path / "deep").iterdir()] == ["er"]
    assert (tmp_path / "deep/er/out/build/lib/compiler/outputs.sh").exists()


def test_a_here_document_does_not_hide_the_folder_that_a_template_copies(ws):
    ws.write("images/own/files/a/b.txt", "b")
    with_steps(ws, "COPY images/own/files /files\nCOPY <<END /notes\nCOPY no/such/file /x\nEND")
    ws.run("render", "r1", "-o", ws.root / "out")
    assert ws.read("out/images/own/files/a/b.txt") == "b"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("COPY images/own/tool.sh /", "is executable"),
        ("COPY images/own/linked /", "is a link to a folder"),
        ("COPY . /", "copies the whole context"),
        ("ADD https://example.invalid/a /", "which the lock does not pin"),
        ("COPY --from=tools:1 /a /", "uses tools:1, which is neither a stage nor a pinned image"),
        ("RUN --mount=from=tools,target=/t true", "neither a stage nor a pinned image"),
    ],
)
def test_a_copy_that_would_lose_something_is_refused(ws, step, message):
    ws.write("images/own/tool.sh", "").chmod(0o755)
    ws.write("images/own/linked/a", "").with_name("b").symlink_to(ws.root / "versions")
    with_steps(ws, step)
    assert message in ws.run("render", "r1", "-o", ws.root / "out", code=2).err


@pytest.mark.smoke
def test_an_image_that_was_built_on_ours_is_not_promoted(ws, docker):
    ws.release()
    ws.build()
    ours = docker.layers(ws.tag)
    derived = docker.derive(f"{ws.name}:derived", f"FROM {ws.tag}\nRUN touch /more")
    assert "built on top of r1" in ws.run("verify", derived, "--promote", code=1).text
    assert docker.layers(ws.tag) == ours


def test_a_template_that_lacks_its_stage_is_refused(ws, repo):
    ws.write("build/empty.yaml", {"template": "build/empty.j2"})
    ws.write("build/empty.j2", "")
    ws.release(sources={"app": repo().pin() | {"build": "empty"}})
    said = ws.run("render", "r1", "-o", ws.root / "out", code=2).err
    assert "build/empty.j2 has no stage app.native" in said


def test_a_lock_stays_up_to_date_when_only_a_derived_value_differs(ws, app):
    source = app()
    ws.run("lock", "r1")
    locked = ws.read("versions/r1.lock.json")
    source.release(projects.SPLIT)
    ws.run("check", "r1", "--locked")
    ws.run("lock", "r1")
    assert ws.read("versions/r1.lock.json") == locked


def test_a_bundle_holds_the_folders_beside_a_patch_script(ws, tmp_path, repo):
    ws.write("versions/patches/fix.sh", 'cp "$(dirname "$0")/files/new.txt" README')
    ws.write("versions/patches/files/new.txt", "new")
    ws.release(sources={"app": repo().pin() | {"patches": ["patches/fix.sh"]}})
    ws.run("bundle", "r1", "-o", tmp_path / "r1.tar")
    other = Workspace(tmp_path / "other")
    other.run("bundle", "--load", tmp_path / "r1.tar")
    assert other.checkout() == {"README": "new"}


@pytest.mark.smoke
def test_an_image_that_another_build_left_under_the_tag_is_not_gated(ws, docker, monkeypatch):
    ws.release(env={"A": "theirs"})
    ws.build()
    theirs = Engine().image(ws.tag)
    ws.release()
    monkeypatch.setattr(pipeline, "assemble", lambda *_, **__: theirs)
    assert "another build took the tag" in ws.build(code=4).json["error"]
