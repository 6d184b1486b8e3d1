"""The release's own files and settings, and files by URL."""

import hashlib
import shutil

import pytest

from imgbuild.recipe.load import read
from imgbuild.store.store import Store
from support import engines, projects


def test_the_releases_own_files_reach_the_image_unchanged(ws, docker, server):
    binary = bytes(range(256)) + b"\r\n"
    ws.write("versions/files/chat.jinja", b"{{ a }}\r\n")
    ws.write("versions/tools/bin/my tool", "#!/bin/sh\necho ran\n").chmod(0o700)
    ws.write("versions/tools/.hidden", "h")
    files = {
        "/opt/templates/": "files/chat.jinja",
        "/work space/tools": "tools",
        "/bin/o200k": server.add("o200k", binary),
        "/tmp/same": {"url": server.add("same", binary), "executable": True},
    }
    ws.release(files=files, workdir="/work space", user="1000:1000", labels={"team": "a $b"})
    built = ws.build()
    assert built.gates["identity"]["state"] == "pass"
    said = docker.shell(
        ws.tag,
        "id -u; touch made; ls -A tools; 'tools/bin/my tool'; wc -c </opt/templates/chat.jinja;"
        "sha256sum </usr/bin/o200k; stat -c %a /tmp /tmp/same; readlink /bin",
    )
    digest = hashlib.sha256(binary).hexdigest()
    assert said.split() == [
        "1000",
        ".hidden",
        "bin",
        "ran",
        "9",
        digest,
        "-",
        "1777",
        "755",
        "usr/bin",
    ]
    assert docker.inspect(ws.tag)["Config"]["Labels"]["team"] == "a $b"
    assert digest in ws.read(".imgbuild/r1/sbom.cdx.json")
    assert ws.run("reproduce", "r1", "--json").json["second"] == built.json["identity"]

    assert docker.layers(docker.build_plain(ws)) == docker.layers(ws.tag)

    steps = "USER 0\nRUN echo >/opt/templates/chat.jinja\nUSER 1000:1000"
    changed = docker.derive(f"{ws.name}:changed", f"FROM {ws.tag}\n{steps}")
    assert "chat.jinja is not the locked" in ws.run("verify", changed, code=1).out


def test_an_edited_file_costs_one_layer(ws, docker, commands):
    ws.write("versions/a", "1")
    commands(f"echo {ws.name} >$OUT/made", files={"/opt/a": "a"}, workdir="/workspace")
    ws.build()
    before = docker.layers(ws.tag)
    ws.write("versions/a", "2")
    assert "file /opt/a" in ws.run("diff", ws.tag, "r1", code=None).out
    assert "nothing to compile" in ws.build().err
    assert docker.layers(ws.tag)[:-2] == before[:-2] and docker.shell(ws.tag, "cat /opt/a") == "2"


def test_both_stores_give_one_identity(ws, docker, new_engine, elsewhere, server, monkeypatch):
    ws.write("versions/run.sh", "#!/bin/sh\n").chmod(0o755)
    files = {"/workspace/run": "run.sh", "/opt/data": server.add("data", "data")}
    ws.release(base=engines.SHELL_BASE, files=files, workdir="/workspace", user="nobody")
    identity = ws.build().json["identity"]
    other = new_engine("containerd", isolated=True)
    docker.give(engines.SHELL_BASE, other)
    moved = elsewhere()
    server.files.clear()
    monkeypatch.setenv("DOCKER_HOST", other.host)
    assert moved.build("--offline", "--locked").json["identity"] == identity


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"files": {"/opt": "a"}}, "/opt is a folder"),
        ({"files": {"/etc/passwd/a": "a"}}, "/etc/passwd is a file"),
        ({"user": "vllm"}, "'user' names vllm"),
    ],
)
def test_what_only_the_base_can_refuse_fails_the_build(ws, docker, keys, message):
    ws.write("versions/a", "a")
    ws.release(**keys)
    assert message in ws.build(code=4).text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"/opt/x": "absent"}, "there is no file or folder versions/absent"),
        ({"/opt/x": "../../secret"}, "outside the workspace"),
        ({"/opt/x": "out"}, "leaves the workspace by a link"),
        ({"/opt/x": "holds-out"}, "holds-out/out leaves the workspace by a link"),
        ({"/opt/x": "loop"}, "circular link"),
        ({"/opt/x": "pointer"}, "Git LFS pointer"),
        ({"/opt/x": "a", "/opt/x/y": "a"}, "both a file and a folder"),
        ({"/etc/imgbuild/lock.json": "a"}, "no file can be put at"),
        ({"/opt/.wh.x": "a"}, "no file can be put at"),
        ({"opt/x": "a"}, "not an absolute path"),
    ],
)
def test_a_wrong_file_is_refused_by_check(ws, tmp_path, files, message):
    (tmp_path / "secret").write_text("secret")
    versions = ws.write("versions/a", "a").parent
    ws.write("versions/pointer", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    for link, target in {
        "out": tmp_path / "secret",
        "holds-out/out": tmp_path,
        "loop/up": ".",
    }.items():
        (versions / link).parent.mkdir(exist_ok=True)
        (versions / link).symlink_to(target)
    ws.release(files=files)
    ran = ws.run("check", "r1", "--json", code=None)
    assert ran.code in (1, 2) and message in ran.out


def test_a_download_that_changes_is_held_by_the_lock(ws, server):
    ws.release(files={"/opt/x": server.add("x", "old")})
    ws.run("lock", "r1")
    locked = ws.lock()
    server.add("x", "new")
    assert "has changed; the pin" in ws.check().about("files")

    shutil.rmtree(Store().root)
    said = ws.check(code=1).about("files")
    assert "SHA-256 mismatch" in said and "--update files" in said and ws.lock() == locked
    ws.run("lock", "r1", "--update", "files")
    assert ws.lock()["files"]["/opt/x"]["sha256"] == hashlib.sha256(b"new").hexdigest()


def test_a_new_url_does_not_inherit_the_old_hash(ws, server):
    old = {"url": server.add("old", "old"), "sha256": hashlib.sha256(b"old").hexdigest()}
    ws.release("r0", files={"/opt/x": old})
    ws.release(extends="versions/r0", files={"/opt/x": server.add("new", "new")})
    ws.run("lock", "r1")
    assert ws.lock()["files"]["/opt/x"]["sha256"] == hashlib.sha256(b"new").hexdigest()


def test_a_layer_does_not_take_the_times_of_a_cached_one(ws, docker, monkeypatch):
    """The first release gave every layer one time, with which a same-size patch can be lost."""

    def with_one_time(workspace, name):
        if name == "build/lib/layer/seal.sh":
            return read(workspace, name).partition("\nchecksum=")[0] + "\ntouch -d @1 ./*"
        return read(workspace, name)

    ws.write("versions/mine", ws.name)
    ws.release(base=engines.SHELL_BASE, files={"/mine": "mine"}, gates=projects.NO_GATES)
    with monkeypatch.context() as earlier:
        earlier.setattr("imgbuild.dockerfile.render.read", with_one_time)
        ws.build()
    assert docker.shell(ws.tag, "stat -c %Y /mine") == "1"
    ws.build()
    assert docker.shell(ws.tag, "stat -c %Y /mine") != "1"
