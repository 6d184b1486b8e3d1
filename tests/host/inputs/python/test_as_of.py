"""Requirements that only a later `as_of` can meet, and conflicts that several packages share."""

import pytest

from support import projects

USERS = [f"user-{letter}" for letter in "abcde"]


def errors(ws, *packages, as_of="2026-09-07", code=1):
    ws.release(python=projects.PYTHON | {"packages": list(packages)}, as_of=as_of)
    failed = (f for f in ws.check(code=code).findings if f["level"] == "error")
    return [f"{f['detail']} {f['advice']}" for f in failed]


def test_all_that_is_newer_than_as_of_is_one_error_with_a_day_that_works(ws, index):
    index.wheel("shared", "1.0")
    index.wheel("shared", "2.0", uploaded="2026-10-02")
    index.wheel("new", "1.0", uploaded="2026-10-05")
    for name in USERS:
        index.wheel(name, "1.0", requires=["shared[extra]>=2; sys_platform == 'linux'"])
    [error] = errors(ws, *USERS, "new==1.0")
    assert "'as_of' is 2026-09-07" in error
    assert "shared 2.0 was published on 2026-10-02" in error
    assert "Set 'as_of' to 2026-10-05" in error
    assert all(name in error for name in USERS)
    assert "exclude-newer" not in error
    assert "override" not in error
    assert errors(ws, *USERS, "new==1.0", as_of="2026-10-05", code=0) == []


def test_an_installer_newer_than_as_of_is_in_the_image_only_while_that_is_accepted(ws, index):
    keys = {"python": projects.PYTHON | {"packages": ["uv"]}, "as_of": "2025-01-01"}
    ws.release(**keys, accept={"newer-than-as-of": ["uv"]})
    ws.run("lock", "r1")
    ws.release(**keys)
    assert "is newer than 'as_of'" in ws.check(code=1).about("python uv")


def test_a_file_with_no_upload_time_names_the_setting_of_its_index(ws, index):
    index.wheel("undated", "1.0", uploaded=None)
    [error] = errors(ws, "undated")
    assert "undated 1.0 has no upload time" in error
    assert "'as_of: false'" in error


def test_a_conflict_that_a_newer_version_may_end_is_still_a_conflict(ws, index):
    index.wheel("shared", "1.0")
    index.wheel("shared", "2.0")
    index.wheel("user", "1.0", requires=["shared<2"])
    index.wheel("user", "2.0", uploaded="2026-10-02")
    [error] = errors(ws, "user>=1", "shared==2.0")
    assert "on shared<2" in error
    assert "exclude-newer" not in error


@pytest.mark.parametrize("also", [["shared==2.0", "shared<2"], ["hub"]])
def test_a_conflict_that_is_reached_in_several_ways_is_one_error(ws, index, also):
    for version in ("1.0", "2.0"):
        index.wheel("shared", version)
        index.wheel("other", version)
        index.wheel("hub", version, requires=["other==2.0", "shared[extra]==2.0"])
        for name in USERS:
            needs = ["other", f"shared<={version[0]},!=2.0; sys_platform == 'linux'"]
            index.wheel(name, version, requires=needs)
    [error] = errors(ws, *also, *USERS)
    assert "shared" in error
