"""No value of a release, lock, patch or tree becomes an instruction, command or option."""

import os
import subprocess

import pytest

from scripts.lib.repository import ENVIRONMENT

AWKWARD = [
    "$(touch /ran) `touch /ran`",
    'a" B="b',
    "it's \\",
    "${PATH} $HOME",
    "<<EOF",
    "# no comment",
    "é ☃",
    "",
]


def test_awkward_values_arrive_as_they_were_written(ws, docker, commands):
    env = {f"V{number}": value for number, value in enumerate(AWKWARD)}
    output = "a'; touch ran; ' $(b) <<EOF"
    commands(
        "printenv " + " ".join(env) + " >$OUT/seen",
        'touch "$OUT/$NAME"',
        build={"env": env | {"NAME": output}, "outputs": [output]},
        env=env | {"PATH": "/mine:$PATH"},
        cmd=AWKWARD,
        gates={"entrypoint": None},
        accept={"literal-variable": ["env.V3", "sources.tool.build.env.V3"]},
    )
    ws.build()
    config = docker.inspect(ws.tag)["Config"]
    assert {f"{name}={value}" for name, value in env.items()} <= set(config["Env"])
    assert config["Cmd"] == AWKWARD
    assert docker.shell(ws.tag, "cat /seen; echo $PATH | cut -d: -f1,2").split("\n") == [
        *AWKWARD,
        "/mine:/usr/local/cuda/bin",
    ]
    assert output in docker.shell(ws.tag, "ls /").split("\n")


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"A": "1\nRUN touch /ran"}},
        {"env": {"A B": "1"}},
        {"base": "x\nRUN touch /ran"},
        {"name": "--output=/x"},
        {"apt": {"run": ["-oAPT::Update::Pre-Invoke=x"]}},
        {"python": {"version": "3.11", "packages": ["--index-url=http://127.0.0.1:1"]}},
        {"sources": {"a b": {"url": "u", "ref": "main"}}},
        {"sources": {"a": {"url": "--upload-pack=touch ran", "ref": "main"}}},
        {"sources": {"a": {"url": "ext::sh -c touch% ran", "ref": "main"}}},
        {"sources": {"a": {"url": "u", "ref": "--upload-pack=touch"}}},
    ],
    ids=str,
)
def test_a_release_cannot_say_it(ws, keys):
    ws.release(**keys)
    assert "versions/r1.yaml:" in ws.run("check", "r1", code=2).err


def test_a_lock_cannot_say_it(ws, repo):
    ws.release(sources={"app": repo().pin()})
    ws.run("lock", "r1")
    commit = ws.lock()["sources"]["app"]["commit"]
    ws.write(
        "versions/r1.lock.json", ws.read("versions/r1.lock.json").replace(commit, "--upload-pack=x")
    )
    assert "is not a valid lock file: at sources.app.commit" in ws.run("check", "r1", code=2).text


@pytest.mark.parametrize(
    "path", ["../outside", "/etc/outside", ".git/config", "link/outside", "link"]
)
def test_a_patch_cannot_write_outside_the_tree(ws, repo, tmp_path, path):
    app = repo()
    (app.path / "link").symlink_to(tmp_path)
    app.commit("link")
    ws.write("versions/patches/new", "x\n")
    ws.write(
        "versions/out.diff",
        f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n".replace("b//", "b/../"),
    )
    patches = [ws.edits("edit", {"file": path, "with": "new"}), "out.diff"]
    ws.release(sources={"app": app.pin() | {"patches": patches}})
    ran = ws.check(code=None)
    assert ran.about("app patch edit").startswith("error")
    assert ran.about("app patch out").startswith("error")
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize("names", [[".git"], [".GIT"], [".."], ["same", "same"]], ids=str)
def test_a_fetched_tree_with_an_unsafe_path_is_refused(ws, repo, tmp_path, names):
    app = repo()

    def write(kind, content):
        command = ["git", "hash-object", "-w", "--stdin", "--literally", "-t", kind]
        done = subprocess.check_output(command, cwd=app.path, input=content, env=ENVIRONMENT)
        return done.decode().strip()

    inner = bytes.fromhex(app.pin()["tree"])
    link = bytes.fromhex(write("blob", os.fsencode(tmp_path)))
    entries = [b"120000 %b\0%b" % (name.encode(), link) for name in names[1:]] + [
        b"40000 %b\0%b" % (names[0].encode(), inner)
    ]
    commit = app.git("commit-tree", "-m", "unsafe", write("tree", b"".join(entries)))
    app.git("update-ref", "refs/heads/unsafe", commit)
    ws.release(sources={"app": {"url": app.url, "commit": commit}})
    said = ws.run("checkout", "r1", "app", tmp_path / "out", code=1).err
    assert "unsafe path" in said or "both a folder and a file" in said
    assert not (tmp_path / "out").exists()


def test_a_fetched_tree_cannot_give_git_an_option_or_a_program(ws, repo):
    cmake = 'FetchContent_Declare(dep GIT_REPOSITORY "ext::touch ran" GIT_TAG v1)'
    app = repo(files={"CMakeLists.txt": cmake})
    app.submodules["lib"] = ("--upload-pack=touch ran", app.head)
    app.commit("add")
    ws.release(sources={"app": app.pin() | {"cmake": {}}})
    ran = ws.check(code=1)
    assert "is not a git URL" in ran.about("app submodule lib") and "error" in ran.about("app/dep")
    assert not (ws.root / "ran").exists()
