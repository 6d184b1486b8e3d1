"""Series files, folders of patches, and the keys that adapt a patch that someone else wrote."""

import pytest

FILES = {"a.py": "a = 0\n", "tests/t.py": "t = 0\n"}


@pytest.fixture
def source(ws, repo):
    made = repo("app", FILES)
    ws.write("versions/p/01-one.patch", made.diff({"a.py": "a = 1\n"}))
    ws.write("versions/p/02-two.sh", "sed -i 's/a = 1/a = 2/' a.py\n")
    made.release = lambda *patches: ws.release(
        sources={"app": made.pin() | {"patches": list(patches)}}
    )
    return made


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["p/series", "p", "p/"])
def test_a_series_gives_the_order(ws, source, encoding, name):
    ws.write("versions/p/00-unlisted.patch", "not a diff")
    text = "# Ours\r\n01-one.patch -p1  # first\r\n\r\n02-two.sh\r\n"
    ws.write("versions/p/series", text.encode(encoding))
    source.release(name)
    assert ws.checkout()["a.py"] == "a = 2\n"


def test_a_folder_is_applied_by_name_without_its_notes(ws, source):
    ws.write("versions/p/README.md", "Ours")
    ws.write("versions/p/whole.py", "w = 1\n")
    ws.write("versions/p/03-add.yaml", {"edits": [{"file": "w.py", "with": "whole.py"}]})
    source.release("p")
    assert ws.checkout() == FILES | {"a.py": "a = 2\n", "w.py": "w = 1\n"}


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("series", "01-one.patch -R\n", "versions/p/series:1: expected a file's name"),
        ("series", "\nabsent.patch\n", "no file versions/p/absent.patch"),
        ("03-three.txt", "", "03-three.txt is not a diff"),
        ("old/00.patch", "", "is in a folder"),
    ],
)
def test_nothing_of_a_list_is_passed_over(ws, source, file, content, message):
    ws.write(f"versions/p/{file}", content.encode())
    source.release("p")
    assert message in ws.run("check", "r1", code=2).text


@pytest.mark.parametrize("text", ["", "# To do\n", "# 01-one.patch\n"])
@pytest.mark.parametrize("name", ["p", "p/series"])
def test_an_empty_series_beside_patches_is_refused(ws, source, text, name):
    ws.write("versions/p/series", text.encode())
    source.release(name)
    assert "versions/p/series lists no patch" in ws.run("check", "r1", code=2).text


def test_every_patch_of_a_series_may_be_commented_out(ws, source):
    ws.write("versions/p/series", "#01-one.patch\n# 02-two.sh\n")
    source.release("p")
    assert ws.checkout() == FILES


def test_only_when_needs_its_file_unless_that_may_be_missing(ws, source):
    def release(**condition):
        source.release({"file": "p/01-one.patch", "only_when": {"contains": "t"} | condition})

    release(file="test/t.py")
    said = ws.check(code=2).about("app patch 01-one")
    assert "the nearest is tests/t.py" in said and "may_be_missing: true" in said
    release(file="test/t.py", may_be_missing=True)
    assert ws.check().about("app patch 01-one").startswith("ok: skipped")
    release(file="tests/t.py")
    assert ws.check().about("app patch 01-one") == "ok: applied"


def test_exclude_must_match_a_file_of_the_tree_or_of_any_diff(ws, source):
    ws.write("versions/p/03-docs.diff", source.diff({"b.py": "b = 1\n", "docs/b.md": "b\n"}))
    source.release({"file": "p", "exclude": ["tests/", "docs/"]})
    assert ws.checkout() == FILES | {"a.py": "a = 2\n", "b.py": "b = 1\n"}
    source.release({"file": "p", "exclude": ["tests/", "doc/"]})
    assert "'doc', which matches no file" in ws.check(code=2).about("app patch 01-one")


def test_a_series_with_a_dropped_patch_can_be_bundled(ws, source, elsewhere):
    ws.write("versions/p/series", "01-one.patch\n02-two.sh\n")
    source.release("p/series")
    (ws.root / "versions/r1.yaml").rename(ws.root / "versions/r0.yaml")
    ws.release(extends="versions/r0", sources={"app": {"patches": [{"drop": "02-two"}]}})
    assert elsewhere().checkout()["a.py"] == "a = 1\n"


def test_exclude_leaves_files_of_a_diff_out(ws, source):
    diff = source.diff({"a.py": "a = 5\n", "tests/t.py": "t = 5\n"})
    ws.write("versions/p/01-one.patch", diff)
    source.change({"tests/t.py": "moved on\n"})
    source.release("p/01-one.patch")
    ws.check(code=1)
    source.release({"file": "p/01-one.patch", "exclude": ["tests/"]})
    assert ws.checkout() == {"a.py": "a = 5\n", "tests/t.py": "moved on\n"}
    source.release({"file": "p/01-one.patch", "exclude": ["*"]})
    assert "leaves nothing" in ws.check(code=2).about("app patch 01-one")
    source.release({"file": "p/02-two.sh", "exclude": ["tests/"]})
    assert "'exclude' has no effect" in ws.check(code=None).about("release")


def test_a_script_gets_its_arguments(ws, source):
    ws.write("versions/set.sh", 'printf "%s\\n" "$2" >"$1"\n')
    source.release({"file": "set.sh", "args": ["b.txt", "two words"]})
    assert ws.checkout()["b.txt"] == "two words\n"


def test_a_script_that_skips_shows_its_message(ws, source):
    ws.write("versions/skip.sh", "echo 'no b12x here, skipping'\n")
    source.release("skip.sh")
    said = ws.check(code=1).about("app patch skip")
    assert "no b12x here" in said and "may_skip" in said
    source.release({"file": "skip.sh", "may_skip": True})
    said = ws.check().about("app patch skip")
    assert said.startswith("ok: skipped") and "no b12x here" in said


def test_an_override_holds_a_dependency_through_a_bump(ws, repo):
    dep = repo("dep", {"v": "old"})
    old = dep.head

    def declaring(commit):
        text = f"FetchContent_Declare(dep GIT_REPOSITORY {dep.url} GIT_TAG {commit})\n"
        return {"CMakeLists.txt": text + "FetchContent_MakeAvailable(dep)\n"}

    app = repo("app", declaring(dep.change({"v": "new"})))
    source = app.pin() | {"cmake": {}, "deps": {"dep": {"commit": old}}}
    ws.release(sources={"app": source})
    assert "override: true" in ws.check(code=1).about("app/dep")

    source["deps"]["dep"]["override"] = True
    ws.release(sources={"app": source})
    ws.run("bump", "r1", "app", app.change(declaring(dep.change({"v": "newer"}))))
    assert ws.checkout("app/dep") == {"v": "old"}
