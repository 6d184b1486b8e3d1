"""Files that a build downloads by itself, and whose absence would not always stop it."""

import subprocess

import pytest

from support import projects
from support.published import files_of

URL = "http://127.0.0.1:1/model.bin"
FILE = "data/model.bin"
IN_SOURCE = f"${{CMAKE_SOURCE_DIR}}/{FILE}"
CMAKE = ["cmake -B build", "cmake --build build"]
SCRIPT = f"${{CMAKE_COMMAND}} -DOUT={IN_SOURCE} -P ${{CMAKE_SOURCE_DIR}}/get.cmake"
PLAIN = f"file(DOWNLOAD {URL} ${{OUT}} STATUS status)\n"
GUARDED = f"if(NOT EXISTS ${{OUT}})\n{PLAIN}endif()\n"
SUPPLY = f"Supply the file in 'build.downloads', as '{FILE}: URL'."


@pytest.fixture
def checked(ws, repo, server):
    """Checks a source, with or without the file supplied, and returns what is said of downloads."""
    source = repo("app")

    def check(files, run=CMAKE, *, supplied=False, code=0, **keys):
        source.change(files | {"README": source.head})
        downloads = {FILE: server.add("model.bin", "weights")} if supplied else {}
        build = {"with": "commands", "run": run, "downloads": downloads}
        ws.release(sources={"app": source.pin() | {"build": build} | keys})
        ran = ws.check(code=code)
        return ran.about("app cmake") + ran.about("app downloads")

    return check


def project(text, script=GUARDED):
    top = f"cmake_minimum_required(VERSION 3.20)\nproject(app NONE)\n{text}\n"
    return {"CMakeLists.txt": top, "get.cmake": script}


WAYS = {
    "target": project(f"add_custom_target(get ALL COMMAND {SCRIPT})"),
    "needed target": project(
        f"add_custom_target(get {SCRIPT})\nadd_custom_target(app ALL)\nadd_dependencies(app get)"
    ),
    "rule": project(
        f"add_custom_command(OUTPUT stamp COMMAND {SCRIPT})\n"
        "add_custom_target(app ALL DEPENDS stamp)"
    ),
    "process": project(f"if(UNIX)\nexecute_process(COMMAND {SCRIPT} RESULT_VARIABLE r)\nendif()"),
    "early return": project(
        f"add_custom_target(get ALL {SCRIPT})", f"if(EXISTS ${{OUT}})\nreturn()\nendif()\n{PLAIN}"
    ),
    "generated script": project(
        f"set(OUT {IN_SOURCE})\nconfigure_file(get.cmake made.cmake)\n"
        "add_custom_target(get ALL ${CMAKE_COMMAND} -P ${CMAKE_BINARY_DIR}/made.cmake)"
    ),
    "install code": project(f'set(OUT {IN_SOURCE})\ninstall(CODE "{GUARDED}")'),
    "install script": project(
        "install(SCRIPT get.cmake)", f"set(OUT ${{CMAKE_CURRENT_LIST_DIR}}/{FILE})\n{GUARDED}"
    ),
    "loop": project(f"foreach(OUT {IN_SOURCE})\n{GUARDED}endforeach()"),
    "curl": project(f"execute_process(COMMAND curl -so {IN_SOURCE} {URL} RESULT_VARIABLE r)"),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_download_that_cmake_reaches_is_an_error_until_it_is_supplied(checked, tmp_path, way):
    said = checked(WAYS[way], code=1)
    assert said.startswith("error: ")
    assert said.endswith(SUPPLY)
    assert checked(WAYS[way], supplied=True) == ""
    assert left_by_cmake(tmp_path / "remotes/app") == "weights"


def left_by_cmake(tree):
    """What becomes of a supplied file when the real CMake cannot download it."""
    (tree / FILE).parent.mkdir()
    (tree / FILE).write_text("weights")
    script = " && ".join([*CMAKE, "cmake --install build"])
    subprocess.run(script, shell=True, cwd=tree, check=True, capture_output=True)
    return (tree / FILE).read_text()


def test_a_supplied_file_that_cmake_would_empty_is_refused(checked, tmp_path):
    files = project(f"add_custom_target(get ALL {SCRIPT})", PLAIN)
    said = checked(files, code=1, cmake={})
    assert said.startswith(f"error: get.cmake:1: file(DOWNLOAD) would fetch {URL}")
    assert "Then take the command out" in said
    assert "would empty it" in checked(files, supplied=True, code=1, cmake={})
    assert left_by_cmake(tmp_path / "remotes/app") == ""


def test_a_download_with_a_hash_keeps_the_supplied_file(checked):
    files = project(f"file(DOWNLOAD {URL} {IN_SOURCE} EXPECTED_HASH SHA256=00)")
    assert checked(files, code=1).endswith(SUPPLY)
    assert checked(files, supplied=True) == ""


def test_a_download_into_the_build_folder_is_supplied_only_where_that_is_known(checked):
    files = project(f"set(OUT ${{CMAKE_BINARY_DIR}}/model.bin)\n{GUARDED}")
    assert "as 'build/model.bin: URL'" in checked(files, code=1)
    assert "Put the files into the tree" in checked(files, ["cd /tmp && cmake /src/app"], code=1)


def test_a_download_that_the_build_may_not_reach_is_only_a_warning(checked):
    on_demand = project(f"add_custom_target(get {SCRIPT})")
    assert checked(on_demand).startswith("warning: get.cmake:2: ")
    assert checked(on_demand, [*CMAKE, "make -C build get"], code=1).startswith("error: ")
    assert checked(WAYS["target"], ["cp README $OUT"]).startswith("warning: ")


def test_a_download_that_the_build_does_not_reach_is_not_mentioned(checked):
    off = f"option(GET doc OFF)\nif(GET OR WIN32)\nadd_custom_target(get ALL {SCRIPT})\nendif()"
    assert checked(project(off)) == ""
    assert checked(WAYS["target"] | {FILE: "committed"}) == ""


GET_PY = f"""
import urllib.request
def get():
    try:
        urllib.request.urlretrieve("{URL}", "{FILE}")
    except OSError as error:
        print(error)
if __name__ == "__main__":
    get()
"""


@pytest.mark.parametrize(
    ("run", "files"),
    [
        (f"curl -fsSL -o {FILE} {URL} || true", {}),
        (f'cd data && wget -q "{URL}" || echo "no network"', {}),
        (f"[ -f {FILE} ] || wget -O {FILE} $MIRROR || :", {}),
        (f"if ! curl --output {FILE} \\\n  {URL}; then echo skipped; fi", {}),
        ("sh get.sh", {"get.sh": f"curl -o {FILE} {URL}\necho done\n"}),
        (f"cmake -DOUT=$PWD/{FILE} -P get.cmake", {"get.cmake": GUARDED}),
        ("python3 get.py", {"get.py": GET_PY}),
        (f"cmake -DOUT=/src/app/{FILE} -P get.cmake", {"get.cmake": GUARDED}),
    ],
)
def test_a_failure_that_run_ignores_is_an_error_until_the_file_is_supplied(checked, run, files):
    assert checked(files, [run], code=1).endswith(SUPPLY)
    assert checked(files, [run], supplied=True) == ""


@pytest.mark.parametrize("run", [f"wget -O {FILE} {URL} || true", f"curl {URL} >{FILE} || true"])
def test_a_supplied_file_that_run_would_empty_is_refused(checked, run):
    assert "would empty it" in checked({}, [run], supplied=True, code=1)


def test_a_command_that_stops_the_build_or_downloads_nothing_is_not_mentioned(checked):
    run = [
        f"curl -O {URL} || exit 1",
        f"echo 'see curl {URL}' || true  # or: wget {URL} || true",
        "git submodule update --init || true",
        "cp get.py $OUT",
    ]
    assert checked({"get.py": GET_PY}, run) == ""


def test_a_setup_py_that_catches_a_failed_download_is_an_error(ws, app):
    app(projects.PURE | {"setup.py": f"{GET_PY}from setuptools import setup\nsetup()\n"})
    said = ws.check(code=1).about("app downloads")
    assert said.startswith("error: setup.py:5: urllib.request.urlretrieve() would download")


def test_vllm_downloads_nothing_that_it_is_not_asked_to(checked):
    files = files_of("vllm-0.36.0", r"setup\.py|CMakeLists\.txt|cmake/.*\.cmake")
    said = checked(files, ["python3 setup.py build", *CMAKE])
    assert "build.downloads" not in said
    assert "CMake would download cutlass" in said
