"""`render -o DIR` replaces its own files, and no others."""

import pytest


def test_a_folder_of_the_users_own_is_left_alone(ws):
    ws.release()
    theirs = [ws.write(f"out/{name}", "mine") for name in ("lock.json", "run/a", "inputs/b")]
    assert "is not empty" in ws.run("render", "r1", "-o", ws.root / "out", code=2).err
    assert [path.read_text() for path in theirs] == ["mine"] * 3


@pytest.fixture
def rendered(ws, commands):
    commands("true")
    ws.run("render", "r1", "-o", ws.root / "out")
    return ws.root / "out"


def test_rendering_again_removes_stale_files_and_keeps_the_users(ws, rendered):
    assert (rendered / "run/tool.sh").exists() and (rendered / "remotes").exists()
    mine = ws.write("out/run/notes.txt", "mine")
    ws.release()
    ws.run("render", "r1", "-o", rendered)
    assert [*(rendered / "run").iterdir()] == [mine] and not (rendered / "remotes").exists()


def test_a_file_of_the_users_is_not_overwritten(ws, rendered, repo):
    mine = ws.write("out/run/other.sh", "mine")
    ws.release(
        sources={"other": repo("other").pin() | {"build": {"with": "commands", "run": ["true"]}}}
    )
    assert "would overwrite run/other.sh" in ws.run("render", "r1", "-o", rendered, code=2).err
    assert mine.read_text() == "mine" and (rendered / "run/tool.sh").exists()
