"""`bump` follows a source's ref, and says all that it drops or moves on the way."""

import pytest
import yaml

from imgbuild.operations.bump import run
from support import projects

FILES = {name: f"{name[0]} = 0\n" for name in ("a.py", "b.py", "c.py")}


@pytest.fixture
def source(following):
    return following(FILES)


def bump(ws, *options, release="r1", code=0):
    return ws.run("bump", release, "app", "--json", *options, code=code).json


def written(ws, key, release="r1"):
    return yaml.safe_load(ws.read(f"versions/{release}.yaml"))["sources"]["app"][key]


def test_it_follows_the_sources_own_ref_and_then_does_nothing(ws, source):
    source.release()
    head = source.change({"new": ""})
    assert len(bump(ws)["gained"]) == 1
    assert ws.lock()["sources"]["app"]["commit"] == written(ws, "commit") == head
    before = ws.files()
    assert bump(ws)["notes"] == bump(ws, "--fit")["notes"] == ["main has nothing new."]
    assert ws.files() == before


def test_a_pin_past_its_tag_is_not_moved_back(ws, source):
    source.git("tag", "v1")
    source.change({"new": ""})
    source.release(ref="v1")
    assert bump(ws)["written"] == []


def test_a_source_with_no_ref_needs_one(ws, source):
    ws.release(sources={"app": source.pin()})
    assert "no 'ref' to follow" in bump(ws, code=2)["error"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "\n      - a.diff # Ours.\n      # About b.\n      - b.diff\n",
            "\n      # About b.\n      - b.diff\n",
        ),
        ("\n    - b.diff\n    - file: a.diff\n      optional: true\n", "\n    - b.diff\n"),
        ("\n    - a.diff\n", " []\n"),
        (
            " [\n      b.diff, # About b.\n      a.diff\n    ]\n",
            " [\n      b.diff, # About b.\n    ]\n",
        ),
        (" [a.diff, b.diff]\n", " [b.diff]\n"),
        (" [b.diff, {file: a.diff}] # Ours.\n", " [b.diff] # Ours.\n"),
        (" [series]\n", " [series, {drop: a}]\n"),
    ],
)
def test_a_patch_that_has_landed_is_dropped(ws, source, before, after):
    def text(patches):
        pin = "".join(f"    {key}: {value}\n" for key, value in source.pin().items())
        top = yaml.safe_dump(ws.defaults | {"accept": {"unused-source": ["app"]}})
        return f"{top}sources:\n  app:\n    patches:{patches}    ref: main\n{pin}"

    for name in "ab":
        ws.write(f"versions/{name}.diff", source.diff({f"{name}.py": f"{name} = 1\n"}))
    ws.write("versions/series", "a.diff\nb.diff\n")
    ws.write("versions/r1.yaml", text(before))
    source.change({"a.py": "a = 1\n"})
    assert bump(ws)["notes"] == ["Dropped the patch a of app, which has landed."]
    assert ws.read("versions/r1.yaml") == text(after)
    assert ws.read("versions/series") == "a.diff\nb.diff\n" and ws.read("versions/a.diff")
    ws.run("check", "r1", "--locked")


def test_what_only_a_request_brings_has_not_landed(ws, source):
    ws.write("versions/a.diff", source.diff({"a.py": "a = 1\n"}))
    lower = source.pull_request(1, {"a.py": "a = 1\n"})
    source.pull_request(2, {"b.py": "b = 1\n"}, start=lower)
    source.release(merge=[{"pr": 2}, {"pr": 1}], patches=["a.diff"])
    source.change({"new": ""})
    assert bump(ws)["notes"] == []


@pytest.mark.parametrize("how", ["merge", "pick"])
@pytest.mark.parametrize("landing", ["merged", "squashed", "revised"])
def test_a_request_that_has_landed_is_dropped(ws, source, landing, how):
    head = source.pull_request(1, {"a.py": "a = 1\n", "draft": ""})
    source.pull_request(2, {"b.py": "b = 1\n"})
    source.release(merge=[{"pr": 1, "how": how}, {"pr": 2}])
    source.change({"new": ""})
    if landing == "merged":
        source.git("merge", "--no-ff", "--no-edit", head)
    elif landing == "squashed":
        source.change({"a.py": "a = 1\n", "draft": ""})
    else:
        source.pull_request(1, {"draft": None}, start=head)
        source.change({"a.py": "a = 1\n"})
    assert bump(ws)["notes"][-1] == "Dropped #1, which has landed."
    assert written(ws, "merge") == [{"pr": 2}]
    assert ("draft" in ws.checkout()) == (landing != "revised")


def test_a_new_head_is_taken_only_when_the_old_one_no_longer_fits(ws, source):
    old = source.pull_request(1, {"a.py": "a = 1\n"})
    source.release(merge=[{"pr": 1, "commit": old}])
    source.pull_request(1, {"unreviewed": ""}, start=old)
    source.change({"new": ""})
    assert bump(ws)["notes"] == []
    source.change({"a.py": "a = 5\n"})
    new = source.pull_request(1, {"a.py": "a = 6\n"})
    assert bump(ws)["notes"] == [
        f"Took the new head {new[:12]} of #1, as the pinned one no longer fits."
    ]
    assert ws.checkout()["a.py"] == "a = 6\n"


@pytest.mark.parametrize("how", ["reset to main", "taken back"])
def test_a_request_that_has_lost_its_changes_has_not_landed(ws, source, how):
    old = source.pull_request(1, {"a.py": "a = 1\n"})
    source.release(merge=[{"pr": 1}])
    source.git("update-ref", "refs/pull/1/head", source.change({"new": ""}))
    if how == "taken back":
        source.pull_request(1, FILES, start=old)
    assert bump(ws)["notes"] == []
    assert ws.checkout()["a.py"] == "a = 1\n"


def test_a_child_drops_what_it_inherits_in_its_own_file(ws, source):
    source.pull_request(1, {"a.py": "a = 1\n"})
    source.pull_request(2, {"b.py": "b = 1\n"})
    ws.write("versions/c.diff", source.diff({"c.py": "c = 1\n"}))
    source.release(merge=[{"pr": 1}, {"pr": 2, "how": "pick"}], patches=["c.diff"])
    before = ws.files()
    ws.write("versions/r2.yaml", "extends: versions/r1\n")
    source.change({"a.py": "a = 1\n", "c.py": "c = 1\n"})
    assert len(bump(ws, release="r2")["notes"]) == 2
    assert written(ws, "merge", "r2") == [{"pr": 2, "how": "pick"}]
    assert written(ws, "patches", "r2") == [{"drop": "c"}]
    assert before.items() <= ws.files().items()


@pytest.mark.parametrize("child", ["r2", "old/r2"])
def test_what_a_child_with_its_own_pin_needs_is_kept(ws, source, child):
    ws.write("versions/a.diff", source.diff({"a.py": "a = 1\n"}))
    source.release(patches=["a.diff"])
    file = ws.release(child, extends="versions/r1", sources={"app": source.pin()})
    ws.write("versions/r3.yaml", "extends: versions/r1\n")
    ws.run("lock", file)
    source.change({"a.py": "a = 1\n"})
    result = bump(ws)
    assert result["notes"][0].startswith("Kept the patch a of app, which has landed: r2 extends")
    assert result["followers"] == ["r3"]
    ws.run("check", file, "--locked")


def test_a_child_that_cannot_be_read_stops_the_bump(ws, source):
    source.release()
    ws.write("versions/r2.yaml", "extends: versions/r1\nlables: {}\n")
    source.change({"new": ""})
    assert "r2.yaml extends versions/r1.yaml, and cannot be read" in bump(ws, code=1)["error"]


def test_a_child_with_its_own_pin_of_a_dependency_keeps_its_patch(ws, source, lib):
    def declare(commit):
        cmake = f"FetchContent_Declare(lib GIT_REPOSITORY {lib.url} GIT_TAG {commit})"
        source.change({"CMakeLists.txt": cmake})

    ws.write("versions/fix.diff", lib.diff({"version": "fixed"}))
    declare(lib.head)
    source.release(cmake={}, deps={"lib": {"patches": ["fix.diff"]}})
    own = {"deps": {"lib": {"commit": lib.head, "override": True}}}
    child = ws.release("r2", extends="versions/r1", sources={"app": own})
    declare(lib.change({"version": "fixed"}))
    assert bump(ws, "--dry-run")["notes"][0].startswith("Kept the patch fix of app/lib")
    child.unlink()
    assert bump(ws)["notes"] == ["Dropped the patch fix of app/lib, which has landed."]


@pytest.fixture
def needs_newer(ws, app, index):
    """A source whose next commit requires packages from after `as_of`."""
    made = app()
    made.release({"ref": "main"}, as_of="2026-09-07")
    index.wheel("six", "1.0", uploaded="2026-10-01", requires=["later"])
    index.wheel("later", "1.0", uploaded="2026-10-05")
    ws.run("lock", "r1")
    made.change({"app/new.py": ""})
    assert bump(ws)["notes"] == []
    made.change({"pyproject.toml": projects.requiring("six")})
    return made


def test_as_of_moves_as_far_as_the_new_tree_needs(ws, needs_newer):
    assert bump(ws)["notes"] == [
        "Moved 'as_of' from 2026-09-07 to 2026-10-05, for packages that are now required."
    ]
    assert ws.lock()["python"]["as_of"] == "2026-10-05"
    ws.run("check", "r1", "--locked")


def test_a_bump_that_would_change_a_child_with_its_own_pin_writes_nothing(ws, needs_newer):
    ws.release("r2", extends="versions/r1", sources={"app": needs_newer.pin()})
    before = ws.files()
    assert "would get another as_of" in bump(ws, code=1)["error"]
    assert ws.files() == before


def test_the_release_is_put_back_if_its_lock_cannot_be_written(ws, source, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    source.release()
    source.change({"new": ""})
    before = ws.files()
    monkeypatch.setattr(run, "keep_lock", interrupted)
    bump(ws, code=130)
    assert ws.files() == before
