import hashlib
import os

import pytest

from support import projects
from support.index import Index, locked, sdist


def wanting(ws, *packages, python=None, **keys):
    ws.release(python=projects.PYTHON | {"packages": list(packages)} | (python or {}), **keys)


def test_wheels_are_chosen_for_the_target_and_day_and_locked_by_hash_without_a_url(ws, index):
    for machine in ("x86_64", "aarch64"):
        index.wheel(
            "fast",
            "1.0",
            tag=f"cp312-cp312-manylinux_2_28_{machine}",
            requires=["arm; platform_machine == 'aarch64'"],
        )
    index.wheel("fast", "1.0", tag="cp312-cp312-manylinux_2_39_aarch64")
    index.wheel("arm", "1.0", uploaded="2026-09-07")
    index.wheel("arm", "2.0", uploaded="2026-09-08")
    wanting(ws, "fast", python={"version": "3.12"}, platform="arm64", as_of="2026-09-07")
    assert locked(ws) == {"fast": "1.0", "arm": "1.0"}
    pin = ws.lock()["python"]["packages"]["fast"]
    assert pin["file"] == "fast-1.0-cp312-cp312-manylinux_2_28_aarch64.whl"
    assert pin["sha256"] == hashlib.sha256(index.files[pin["file"]]).hexdigest()
    assert "127.0.0.1" not in ws.read("versions/r1.lock.json")


def test_an_entry_changes_only_when_its_input_does(ws, index):
    index.wheel("one", "1.0")
    wanting(ws, "one")
    assert locked(ws) == {"one": "1.0"}
    index.wheel("one", "2.0")
    index.wheel("two", "1.0")
    wanting(ws, "one", "two")
    assert "python two: added" in ws.run("check", "r1", "--locked", code=1).out
    assert locked(ws) == {"one": "1.0", "two": "1.0"}
    ws.run("lock", "r1", "--update", "one")
    assert locked(ws) == {"one": "2.0", "two": "1.0"}


def test_the_release_overrules_a_trees_requirement_files(ws, app, index):
    for name, version in (("one", "1.0"), ("two", "1.0"), ("two", "2.0"), ("tool", "1.0")):
        index.wheel(name, version)
    files = {
        "requirements/cuda.txt": (
            "-r common.txt\n--extra-index-url http://127.0.0.1:1/\ncubin==1  # elsewhere\n"
        ),
        "requirements/common.txt": ("one \\\n  >= 1\ntwo==1.0\nwindows; os_name == 'nt'\n"),
        "pyproject.toml": projects.requiring(to_build=["tool"]),
    }
    build = {"with": "wheel", "requirements": ["requirements/cuda.txt"]}
    app(projects.PURE | files).release(
        {"build": build}, {"overrides": ["two==2.0"], "exclude": ["cubin"]}
    )
    assert locked(ws) == {"one": "1.0", "two": "2.0"}
    assert locked(ws, "build").keys() == {"setuptools", "tool"}


def test_the_compile_gets_the_same_torch_as_the_image(ws, app, index):
    for version in ("2.11.0", "2.12.0"):
        index.wheel("torch", version)
    index.wheel("vision", "1.0", requires=["torch==2.11.0"])
    app(projects.PURE | {"pyproject.toml": projects.requiring("vision", to_build=["torch"])})
    assert locked(ws)["torch"] == locked(ws, "build")["torch"] == "2.11.0"


def test_a_variant_of_torch_that_nothing_asks_for_is_refused(ws, app, index):
    for version in ("2.11.0", "2.12.0"):
        index.wheel("torch", version)
    index.wheel("vision", "1.0", requires=["torch==2.11.0"])
    source = app(
        projects.PURE | {"pyproject.toml": projects.requiring("vision", to_build=["torch"])}
    )
    index.wheel("torch", "2.11.0+cpu")
    source.release(as_of="2026-09-07")
    assert "resolved to the variant 2.11.0+cpu" in ws.check(code=1).about("python torch")
    source.release(python={"packages": ["torch===2.11.0"]}, as_of="2026-09-07")
    assert locked(ws)["torch"] == "2.11.0"


def test_files_that_wheels_ship_by_accident_need_no_winner(ws, index):
    for name in "ab":
        index.wheel(name, "1.0", {"tests/__init__.py": name, "LICENSE": name})
    wanting(ws, "a", "b")
    assert ws.check().about("python b").startswith("ok: wins 2 paths")


def test_a_path_that_two_wheels_own_has_a_fixed_recorded_winner(ws, index):
    filler = os.urandom(2 << 20)  # Large enough to be listed from its end, and not downloaded.
    index.wheel("libs-a", "1.0", {"lib/core.py": "a", "lib/same.py": "s", "lib/a.bin": filler})
    index.wheel("libs-b", "1.0", {"lib/core.py": "b", "lib/same.py": "s"})
    wanting(ws, "libs-b", "libs-a")
    said = ws.check(code=1).about("python libs-b")
    assert "libs-a hold 1 path with different contents: lib/core.py" in said
    assert "python.prefer" in said
    wanting(ws, "libs-b", "libs-a", python={"prefer": ["libs-a"]})
    ws.run("lock", "r1")
    assert ws.lock()["python"]["overlaps"] == [
        {"winner": "libs-a", "losers": ["libs-b"], "paths": ["lib/core.py"]}
    ]


def test_all_requirement_errors_are_reported_at_once(ws, app, index):
    for name in ("torch", "numpy"):
        index.wheel(name, "1.0")
        index.wheel(name, "2.0")
    pyproject = projects.requiring(
        "torch>=2", "numpy==2.0", to_build=["gone-a", "gone-b", "numpy>5"]
    )
    source = app(projects.PURE | {"pyproject.toml": pyproject})
    source.release(python={"packages": ["torch==1.0"], "build_packages": ["gone-c"]})
    ran = ws.check(code=1)
    said = ran.about("python torch")
    assert "torch==1.0 (versions/r1.yaml:13) contradicts torch>=2 (app:pyproject.toml)" in said
    assert "contradicts numpy>5" in ran.about("python numpy")
    for name in ("gone-a", "gone-b", "gone-c"):
        assert "not found" in ran.about(f"python {name}")


def test_an_undeclared_import_of_setup_py_is_reported(ws, app, index):
    index.wheel("pyyaml", "1.0", {"yaml/__init__.py": ""})
    setup = "import os, yaml, app\nimport torch\nfrom jinja2 import Template\n"
    app(
        projects.PURE
        | {"setup.py": setup, "pyproject.toml": projects.requiring(to_build=["pyyaml"])}
    )
    said = ws.check(code=1).about("app build requirements")
    assert "setup.py:2 imports torch" in said and "setup.py:3 imports jinja2" in said
    assert said.count("error") == 2


@pytest.fixture
def to_download(ws, index, tmp_path, monkeypatch):
    """A locked file, and an empty store."""
    name = index.wheel("big", "1.0", {"big.bin": os.urandom(900_000)})
    wanting(ws, "big==1.0")
    ws.run("lock", "r1")
    index.wheel("big", "1.0.post1")
    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "empty"))
    index.downloads.clear()
    return name, tmp_path / "empty/files" / hashlib.sha256(index.files[name]).hexdigest()


def test_a_failed_download_is_resumed(ws, index, to_download):
    name, stored = to_download
    index.mishaps[name] = ["503", "cut short"]
    ws.run("fetch", "r1")
    assert stored.read_bytes() == index.files[name]
    assert [bool(wanted) for file, wanted in index.downloads if file == name] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("mishap", "code", "message"),
    [("other bytes", 1, "SHA-256 mismatch"), ("503", 3, "answers 503")],
)
def test_a_file_that_cannot_be_had_is_never_replaced_by_another(
    ws, index, to_download, mishap, code, message
):
    name, stored = to_download
    index.mishaps[name] = [mishap] * 10
    assert message in ws.run("fetch", "r1", code=code).err
    assert not stored.exists()
    assert {file for file, _ in index.downloads if file.startswith("big")} == {name}


def test_a_damaged_file_in_the_store_is_fetched_again(ws, index, to_download):
    name, stored = to_download
    ws.run("fetch", "r1")
    stored.write_bytes(b"damaged")
    assert "was damaged" in ws.run("fetch", "r1").err
    assert stored.read_bytes() == index.files[name]


def test_an_extra_indexs_login_is_never_shown(ws, index, stack):
    extra = Index(stack)
    extra.password = "s3cret"
    extra.wheel("private", "1.0", uploaded=None)
    url = extra.url.replace("//", "//user:s3cret@")
    wanting(ws, "private", python={"indexes": [{"url": url}]}, as_of="2026-09-07")
    assert "s3cret" not in ws.check(code=1).text


def test_an_extra_index_may_opt_out_of_as_of(ws, index, stack):
    extra = Index(stack)
    extra.password = "s3cret"
    extra.wheel("private", "1.0", uploaded=None)
    url = extra.url.replace("//", "//user:s3cret@")
    wanting(ws, "private", python={"indexes": [{"url": url, "as_of": False}]}, as_of="2026-09-07")
    assert locked(ws) == {"private": "1.0"}


def test_pips_index_setting_is_used_where_uv_has_none(ws, index, monkeypatch, tmp_path):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    index.wheel("only-here", "1.0")
    wanting(ws, "only-here")
    assert locked(ws) == {"only-here": "1.0"}


def test_an_index_that_cannot_be_reached_is_a_lack_of_the_machine(ws, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    wanting(ws, "anything")
    assert "cannot reach http://127.0.0.1:1" in ws.check(code=3).about("python")


def test_a_source_distribution_is_read_without_running_it(ws, index, tmp_path):
    for name in ("dep", "tool"):
        index.wheel(name, "1.0")
    ran = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    files = {
        "setup.py": ran,
        "backend.py": ran,
        "PKG-INFO": "Metadata-Version: 1.0\nName: old\nVersion: 1.0\n",
    }
    files["pyproject.toml"] = (
        '[build-system]\nrequires = ["tool"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    files["old.egg-info/requires.txt"] = "dep\n\n[test]\npytest\n"
    index.add(sdist("old", "1.0", files))
    index.wheel("old", "1.0", tag="cp311-cp311-win_amd64")
    wanting(ws, "old")
    assert (locked(ws), locked(ws, "build")) == ({"old": "1.0", "dep": "1.0"}, {"tool": "1.0"})
    assert not (tmp_path / "ran").exists()


def test_five_different_faults_appear_in_one_check(ws, app, repo, index):
    lib = repo("lib")
    cmake = f"FetchContent_Declare(lib GIT_REPOSITORY {lib.url} GIT_TAG {lib.head})"
    source = app(
        projects.PURE | {"CMakeLists.txt": cmake, "pyproject.toml": projects.requiring("absent")}
    )
    source.pull_request(1, {"app/model.py": "x = 2\n"})
    source.change({"app/model.py": "x = 3\n"})
    source.release(
        {
            "tree": lib.pin()["tree"],
            "merge": [{"pr": 1}],
            "patches": [
                ws.edits("old", ("app/model.py", "y = 1", "y = 2")),
                ws.edits("typo", ("app/model.py", "= 3", "= (")),
            ],
            "cmake": {},
            "deps": {"lib": {"commit": source.head}},
        }
    )
    faults = {
        finding["subject"] for finding in ws.check(code=1).findings if finding["level"] == "error"
    }
    assert faults == {
        "app",
        "app merge #1",
        "app patch old",
        "app syntax",
        "app/lib",
        "python absent",
    }
    assert not ws.has_lock()
