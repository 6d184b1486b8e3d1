"""Scripts as their authors run them: with the files beside them, and with `patch`."""

import py_compile

import pytest

FILES = {"a.py": "a = 0\n", "b.py": "b = 0\n"}


@pytest.fixture
def source(ws, repo):
    made = repo("app", FILES)
    made.release = lambda *patches, **keys: ws.release(
        sources={"app": made.pin() | {"patches": list(patches)}}, **keys
    )
    ws.write("versions/p/a.patch", made.diff({"a.py": "a = 1\n"}))
    ws.write("versions/p/b.patch", made.diff({"b.py": "b = 1\n"}))
    return made


@pytest.mark.parametrize(
    "script",
    [
        "patch --forward -p1 <a.patch || echo skipped",
        "patch -p1 -i ./a.patch || echo skipped",
        "git apply --check a.patch && git apply a.patch; true",
        'for name in a; do patch -N -p1 <"$name.patch" || true; done',
        "cp new/*.py .",
        "python3 -c 'import os; os.__file__' && git apply a.patch || true",
        "python3 helper.py",
    ],
)
def test_a_script_reads_the_files_beside_it_by_relative_paths(ws, source, script):
    ws.write("versions/p/new/a.py", "a = 1\n")
    ws.write("versions/p/helper.py", "open('a.py', 'w').write(open('new/a.py').read())\n")
    ws.write("versions/p/fix.sh", script)
    source.release("p/fix.sh")
    assert ws.checkout() == FILES | {"a.py": "a = 1\n"}


@pytest.mark.parametrize(
    "script", ['[ -f c.py ] || cp "$(dirname "$0")/c.py" c.py', "cp {folder}/c.py c.py"]
)
def test_a_file_that_a_script_copies_from_its_folder_stays(ws, source, script):
    folder = ws.write("versions/p/c.py", "c = 1\n").parent
    ws.write("versions/p/fix.sh", script.format(folder=folder))
    source.release("p/fix.sh")
    assert ws.checkout() == FILES | {"c.py": "c = 1\n"}


def test_a_pattern_that_matches_files_of_the_tree_means_those(ws, source):
    ws.write("versions/p/other.py", "other = 0\n")
    ws.write("versions/p/fix.sh", "sed -i s/0/1/ *.py")
    source.release("p/fix.sh")
    assert ws.checkout() == {"a.py": "a = 1\n", "b.py": "b = 1\n"}


def test_mods_go_by_the_names_of_their_folders(ws, source):
    for name in "ab":
        ws.write(f"versions/mods/{name}/fix.patch", ws.read(f"versions/p/{name}.patch"))
        ws.write(f"versions/mods/{name}/run.sh", "patch -N -p1 <fix.patch || echo skipped")
    source.release("mods/a", "mods/b/")
    ran = ws.check()
    assert [ran.about(f"app patch {name}") for name in "ab"] == ["ok: applied"] * 2
    source.release("mods/a", "mods/b", {"drop": "a"})
    assert ws.checkout() == FILES | {"b.py": "b = 1\n"}


@pytest.mark.parametrize(
    ("upstream", "second", "message"),
    [
        ({"b.py": "other\n"}, "b.patch", "hunks for b.py did not fit"),
        ({"b.py": None}, "b.patch", "can't find file to patch"),
    ],
)
def test_a_script_that_passes_over_a_part_is_a_doubt(ws, source, upstream, second, message):
    lines = (f"patch -N -p1 --no-backup-if-mismatch <{n} || echo no\n" for n in ("a.patch", second))
    ws.write("versions/p/fix.sh", "".join(lines))
    source.change(upstream)
    source.release({"file": "p/fix.sh", "may_skip": True})
    [doubt] = (finding for finding in ws.check(code=1).findings if finding["level"] == "error")
    assert message in doubt["detail"]
    source.release("p/fix.sh", accept={"patch": [doubt["doubt"][1]]})
    assert ws.checkout().keys() <= {"a.py", "b.py", "c.py"}


@pytest.mark.parametrize("upstream", ["a = 1\n", "other\n"])
def test_a_script_that_only_leaves_rejects_has_drifted(ws, source, upstream):
    ws.write("versions/p/fix.sh", "patch --forward -p1 <a.patch || echo skipped")
    source.change({"a.py": upstream})
    source.release("p/fix.sh")
    assert "drifted: the script changed nothing" in ws.check(code=1).about("app patch fix")


def test_only_the_scripts_after_an_edit_run_again(ws, source, tmp_path):
    def runs():
        log.write_text("")
        ws.run("lock", "r1")
        return sorted({*log.read_text().split()})

    log = tmp_path / "log"
    for name in ("1", "2", "3"):
        ws.write(f"versions/p/{name}.txt", name)
        ws.write(f"versions/p/{name}.sh", f"echo {name} >>{log}; cp {name}.txt made{name}")
    source.release("p/1.sh", "p/2.sh", "p/a.patch", "p/3.sh")
    assert runs() == ["1", "2", "3"]
    assert runs() == []
    ws.write("versions/p/a.patch", source.diff({"a.py": "a = 2\n"}))
    assert runs() == ["3"]
    ws.write("versions/p/2.txt", "two")
    assert runs() == ["2", "3"]


@pytest.mark.parametrize(
    ("script", "file"),
    [
        ('cp "$(dirname "$0")/value" a.py', "workspace/versions/p/value"),
        ('cp "$(dirname "$(dirname "$0")")/value" a.py', "workspace/versions/value"),
        ('cp "$(dirname "$0")/../../../value" a.py', "value"),
        ('cp "$(dirname "$(dirname "$(dirname "$(dirname "$0")")")")/value" a.py', "value"),
        ("cp {top}/value a.py", "value"),
        ('name=value; cp "{top}/$name" a.py', "value"),
        ('cp "$1" a.py', "value"),
        ('bash "$(dirname "$0")/inner.sh"', "value"),
    ],
)
@pytest.mark.parametrize("at_first", [None, "a = 1\n"], ids=["new", "edited"])
def test_a_script_runs_again_when_a_file_that_it_reads_changes(
    ws, source, tmp_path, script, file, at_first
):
    ws.write("versions/p/inner.sh", f"cp {tmp_path}/value a.py")
    ws.write("versions/p/fix.sh", f"touch ran; {script.format(top=tmp_path)} || true")
    source.release({"file": "p/fix.sh", "args": [f"{tmp_path}/value"] if "$1" in script else []})
    if at_first:
        (tmp_path / file).write_text(at_first)
    ws.checkout()
    (tmp_path / file).write_text("a = 2\n")
    assert ws.checkout()["a.py"] == "a = 2\n"


def test_a_script_runs_again_when_a_compiled_module_changes(ws, source):
    helper = ws.write("versions/p/helper.py", "VALUE = 1\n")
    py_compile.compile(helper)
    ws.write("versions/p/fix.py", "import helper\nopen('a.py', 'w').write(str(helper.VALUE))\n")
    source.release("p/fix.py")
    ws.checkout()
    helper.write_text("VALUE = 222\n")
    assert ws.checkout()["a.py"] == "222"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("find . -name '*.txt' -exec sed -i s/0/1/ {} +", {"d/x.txt": "1"}),
        ("[ -f list.txt ] || printf 1 >list.txt", {"d/x.txt": "0", "list.txt": "1"}),
    ],
)
def test_a_file_that_a_script_does_not_just_read_is_not_lent(ws, source, script, expected):
    source.change({"d/x.txt": "0"})
    ws.write("versions/p/list.txt", "0")
    ws.write("versions/p/fix.sh", script)
    source.release("p/fix.sh")
    assert ws.checkout() == FILES | expected


@pytest.mark.parametrize("command", ["git apply", "patch -Np1 -r - --no-backup-if-mismatch -i"])
def test_a_diff_that_fails_and_leaves_no_reject_is_a_doubt(ws, source, command):
    ws.write("versions/p/fix.sh", f"{command} a.patch || true; {command} b.patch || true")
    source.change({"b.py": "other\n"})
    source.release("p/fix.sh")
    assert "the script went on after" in ws.check(code=1).about("app patch fix")


def test_a_script_that_cannot_find_its_diff_has_not_skipped(ws, source):
    ws.write("versions/p/fix.sh", "patch -p1 <gone.patch || echo skipped")
    source.release({"file": "p/fix.sh", "may_skip": True})
    assert "went on without a diff" in ws.check(code=1).about("app patch fix")
