"""People type relative paths, and the other tests give absolute ones."""

from pathlib import Path

from support.workspace import Workspace


def test_a_path_on_the_command_line_starts_at_the_working_folder(ws, repo, tmp_path, monkeypatch):
    source = repo("app", {"a.py": "a = 1\n"})
    ws.write("versions/fix.diff", source.diff({"a.py": "a = 2\n"}))
    ws.release(sources={"app": source.pin() | {"patches": ["fix.diff"]}})
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")

    ws.run("render", "r1", "-o", "rendered")
    assert Path("rendered/Dockerfile").exists()
    Path("old.json").write_text(ws.read("versions/r1.lock.json"))

    ws.run("checkout", "r1", "app", "work", "--edit", "fix")
    Path("work/a.py").write_text("a = 3\n")
    ws.run("refresh", "work")
    assert "+a = 3" in ws.read("versions/fix.diff")
    assert "patch app fix" in ws.run("diff", "old.json", "r1").out

    ws.run("lock", "r1")
    ws.run("bundle", "r1", "-o", "r1.tar")
    other = Workspace(tmp_path / "other")
    other.run("bundle", "--load", "r1.tar")
    assert other.lock() == ws.lock()
