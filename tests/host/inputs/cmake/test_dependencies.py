"""What a source's CMake would download is pinned, or reported."""

import pytest

from imgbuild.engine.client import Engine
from imgbuild.inputs.origins import Origins
from imgbuild.inputs.resolver import resolve
from imgbuild.recipe.load import Trial, load
from imgbuild.recipe.variation import data_of, varied
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store
from support.cmake import BUILD, cmake_source, deps_of, edit_lock, pins


def declare(name, url, tag, more=""):
    return f"FetchContent_Declare({name} GIT_REPOSITORY {url} GIT_TAG {tag} {more})\n"


def use(name, url, tag, more=""):
    return declare(name, url, tag, more) + f"FetchContent_MakeAvailable({name})\n"


@pytest.fixture
def source(ws, repo):
    return cmake_source(ws, repo)


CHOOSING = "set(TAG v1 CACHE STRING doc)\nif(DEFINED ENV{TAG})\nset(TAG $ENV{TAG})\nendif()\n"


@pytest.mark.parametrize(
    ("toolchain", "build"),
    [
        ({"TAG": "v2"}, {}),
        ({"TAG": "v1"}, {"env": {"TAG": "v2"}}),
        ({"TAG": "v"}, {"env": {"TAG": "${TAG}2"}}),
        ({"CMAKE_ARGS": "-DTAG=v2"}, {}),
        ({}, {"env": {"CMAKE_ARGS": "-G Ninja -D TAG:STRING=v2"}}),
        ({}, {"run": ['cmake -DTAG="v2" -B build $CMAKE_ARGS']}),
        ({}, {"run": ["(cd build && cmake .. -DTAG=v2) # Not -DTAG=v1."]}),
        ({}, {"run": ['export CFLAGS="-O2 -DTAG=1"', 'cmake "-DA=b c" \\', '"-DTAG=v2"']}),
        ({}, {"env": {"FLAGS": "-DA=b -DTAG=v2"}, "run": ["cmake $FLAGS ."]}),
    ],
)
def test_the_pin_is_the_one_that_the_builds_settings_choose(ws, source, lib, toolchain, build):
    keys = {"toolchain": {"env": toolchain}}
    source.release(CHOOSING + use("lib", lib.url, "${TAG}"), keys=keys, build=BUILD | build)
    assert pins(ws) == {"lib": lib.tags["v2"]}


@pytest.mark.parametrize(
    "run", ["cmake -DTAG=$(cat tag) .", "TAG=v2 cmake .", "args=(-DTAG=v2); cmake ${args[@]}"]
)
def test_a_pin_that_only_the_shell_knows_is_refused(ws, source, lib, run):
    source.release(CHOOSING + use("lib", lib.url, "${TAG}"), build=BUILD | {"run": [run]})
    assert "CMakeLists.txt:5: the pin of lib cannot be" in ws.check(code=1).about("app/lib")


def test_a_variable_that_the_build_contradicts_is_reported(ws, source, lib):
    build = BUILD | {"env": {"CMAKE_ARGS": "-DTAG=v2"}}
    source.release(use("lib", lib.url, "${TAG}"), cmake={"variables": {"TAG": "v1"}}, build=build)
    assert "the build gives CMake TAG=v2, so v1 is not used" in ws.check().about("app cmake")


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("include(cmake/deps.txt)", "cmake/deps.txt"),
        ("add_subdirectory(third)", "third/CMakeLists.txt"),
        ("list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/m)\ninclude(Deps)", "m/Deps.cmake"),
        ("set(CMAKE_MODULE_PATH ${CMAKE_SOURCE_DIR}/m)\nfind_package(Lib)", "m/FindLib.cmake"),
    ],
)
def test_a_file_that_is_reached_is_read_without_being_listed(ws, source, lib, line, file):
    source.release(line, {file: use("lib", lib.url, "v1")})
    assert pins(ws) == {"lib": lib.tags["v1"]}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("include(${FILE})", "CMakeLists.txt:1: include(?) cannot be determined"),
        ("include(broken.cmake)", "broken.cmake:1: this if() has no end"),
        ('cmake_language(EVAL CODE "FetchContent_Declare(${A})")', "CMakeLists.txt:1: the code"),
    ],
)
def test_code_that_was_not_read_is_mentioned(ws, source, text, said):
    source.release(text, {"broken.cmake": "if(A)"})
    assert f"warning: {said}" in ws.check().about("app cmake")


def test_unread_code_is_a_doubt_where_the_compile_cannot_see_the_pin(ws, source, lib):
    text, deps = "include(${FILE})\n" + use("lib", lib.url, "v1"), {"lib": {"env": "LIB_DIR"}}
    source.release(text, deps=deps)
    assert "'accept.unread-cmake'" in ws.check(code=1).about("app cmake")
    source.release(text, deps=deps, keys={"accept": {"unread-cmake": ["app:CMakeLists.txt"]}})
    ws.check()


def test_a_setting_of_git_that_may_change_the_files_is_a_doubt(ws, source, lib):
    source.release(use("lib", lib.url, "v1", "GIT_CONFIG core.longpaths=true core.eol=crlf"))
    assert "are not used: core.eol=crlf If it is" in ws.check(code=1).about("app/lib")


def test_an_unlisted_file_decides_the_pin_of_a_listed_one(ws, source, lib):
    cmake = "set(TAG v1)\ninclude(pins.cmake)\n" + use("lib", lib.url, "${TAG}")
    source.release(cmake, {"pins.cmake": "set(TAG v2)"})
    assert pins(ws) == {"lib": lib.tags["v2"]}


def test_a_dependency_that_the_release_names_outlasts_an_unlisted_default(ws, source, lib):
    cmake = f"include(options.cmake)\nif(USE_LIB)\n{use('lib', lib.url, 'v1')}endif()"
    source.release(cmake, {"options.cmake": "option(USE_LIB doc OFF)"}, deps={"lib": {}})
    assert pins(ws) == {"lib": lib.tags["v1"]}


@pytest.mark.parametrize(("order", "tag"), [("{own}{outer}", "v2"), ("{outer}{own}", "v1")])
def test_a_nested_dependency_is_pinned_by_its_first_declaration(ws, source, lib, repo, order, tag):
    outer = repo("outer", {"CMakeLists.txt": use("lib", lib.url, "v1")})
    own = declare("lib", lib.url, "v2")
    source.release(order.format(own=own, outer=use("outer", outer.url, outer.head)))
    assert pins(ws) == {"outer": outer.head, "lib": lib.tags[tag]}


def test_a_nested_dependency_is_patched_from_the_tree_that_declares_it(ws, source, lib, repo):
    copy = "PATCH_COMMAND cp ${CMAKE_CURRENT_LIST_DIR}/mine version"
    outer = repo("outer", {"sub/CMakeLists.txt": use("lib", lib.url, "v1", copy), "sub/mine": "x"})
    source.release(use("outer", outer.url, outer.head, "SOURCE_SUBDIR sub"))
    assert ws.checkout("app/lib")["version"] == "x"


def test_a_nested_dependency_that_the_source_turns_off_is_not_mentioned(ws, source, lib, repo):
    tests = f"option(TESTS doc ON)\nif(TESTS)\n{use('lib', lib.url, 'v1')}endif()"
    outer = repo("outer", {"CMakeLists.txt": tests})
    source.release("set(TESTS OFF CACHE BOOL doc)\n" + use("outer", outer.url, outer.head))
    assert not ws.check().about("app/lib")


def test_a_nested_dependency_that_may_be_needed_is_pinned_once_it_is_named(ws, source, lib, repo):
    outer = repo("outer", {"CMakeLists.txt": f"if(NOT FOUND)\n{use('lib', lib.url, 'v1')}endif()"})
    source.release(use("outer", outer.url, outer.head))
    assert "warning: deps/outer/CMakeLists.txt:2: CMake may download" in ws.check().about("app/lib")
    source.release(use("outer", outer.url, outer.head), deps={"lib": {}})
    assert pins(ws)["lib"] == lib.tags["v1"]


@pytest.mark.parametrize(
    ("command", "what"),
    [
        ("file(DOWNLOAD http://127.0.0.1:1/a.h a.h)", "would fetch http://127.0.0.1:1/a.h"),
        ("execute_process(COMMAND ${GIT_EXECUTABLE} clone ${URL})", "would run 'git clone'"),
        ('execute_process(COMMAND sh -c "curl -O http://127.0.0.1:1/a")', "would run 'curl'"),
        ("execute_process(COMMAND /usr/bin/wget ${URL})", "would run 'wget'"),
        ("CPMAddPackage(NAME fmt GITHUB_REPOSITORY fmtlib/fmt)", "CPM would fetch fmt"),
    ],
)
def test_a_download_is_an_error_only_where_it_is_surely_reached(ws, source, command, what):
    source.release(f"\n{command}")
    said = ws.check(code=1).about("app cmake")
    assert said.startswith("error: CMakeLists.txt:2: ")
    assert what in said
    source.release(f"if(MAYBE)\n{command}\nendif()")
    assert ws.check().about("app cmake").startswith("warning: CMakeLists.txt:2: ")
    source.release(f"if(OFF)\n{command}\nendif()")
    assert not ws.check().about("app cmake")


@pytest.mark.parametrize(
    "how", ["SVN_REPOSITORY svn://127.0.0.1:1/a", "DOWNLOAD_COMMAND wget http://127.0.0.1:1/a"]
)
def test_a_download_from_elsewhere_than_git_asks_for_a_pin(ws, source, how):
    source.release(f"FetchContent_Declare(lib {how})\nFetchContent_MakeAvailable(lib)")
    assert "CMakeLists.txt:1: the pin of lib cannot be" in ws.check(code=1).about("app/lib")


def test_a_built_source_without_the_cmake_key_is_told_of_its_dependencies(ws, source, lib):
    source.release(use("lib", lib.url, "v1"), cmake=None)
    assert "warning: CMakeLists.txt:1: CMake would download lib" in ws.check().about("app cmake")


def test_a_clone_does_not_replace_a_folder_that_the_tree_may_use(ws, source, lib):
    own = "FetchContent_Declare(lib SOURCE_DIR ${CMAKE_SOURCE_DIR}/vendor)\n"
    clone = use("lib", lib.url, "v1")
    source.release(f"if(EXISTS vendor)\n{own}endif()\n{clone}", {"vendor/lib.h": ""})
    assert "CMakeLists.txt:2 may use the tree's own lib" in ws.check(code=1).about("app/lib")
    source.release(own + clone)
    assert pins(ws) == {}


@pytest.mark.parametrize(
    ("cmake", "cause"),
    [
        ("if(A)\n{patched}else()\n{plain}endif()", "it is patched differently at CMakeLists.txt:4"),
        ("if(A)\nset(MORE PATCH_COMMAND true)\nendif()\n{more}", "it is patched differently"),
        ("{more}", "one of its arguments has no known value"),
    ],
)
def test_arguments_that_may_change_the_files_must_be_known(ws, source, lib, cmake, cause):
    forms = {"plain": "", "patched": "PATCH_COMMAND true", "more": "${MORE}"}
    source.release(cmake.format(**{k: declare("lib", lib.url, "v1", v) for k, v in forms.items()}))
    assert cause in ws.check(code=1).about("app/lib")


def test_an_update_command_that_changes_the_checkout_is_refused(ws, source, lib):
    source.release(use("lib", lib.url, "v1", "UPDATE_COMMAND git checkout v2"))
    assert "'git checkout v2' is not supported" in ws.check(code=1).about("app/lib")


@pytest.mark.parametrize(
    ("more", "filled"),
    [
        ("", ["a", "a/inner", "b"]),
        ("GIT_SUBMODULES a SYSTEM", ["a", "a/inner"]),
        ('GIT_SUBMODULES ""', []),
        ("GIT_SUBMODULES_RECURSE OFF", ["a", "b"]),
    ],
)
def test_the_submodules_are_those_that_cmake_would_fill(ws, source, lib, repo, more, filled):
    middle = repo("middle")
    middle.submodules["inner"] = (lib.url, lib.head)
    outer = repo("outer")
    outer.submodules = {"a": (middle.url, middle.commit("add")), "b": (lib.url, lib.head)}
    source.release(use("outer", outer.url, outer.commit("add"), more))
    ws.run("lock", "r1")
    assert list(deps_of(ws.lock())["outer"].get("submodules", ())) == filled


def test_a_lock_whose_release_carries_the_patch_of_cmake_stays_valid(ws, source, lib):
    diff = lib.diff({"version": "patched"})
    ws.write("versions/patches/fix.patch", diff)
    cmake = use("lib", lib.url, "v2", "PATCH_COMMAND git apply ${CMAKE_SOURCE_DIR}/fix.patch")
    source.release(cmake, {"fix.patch": diff}, deps={"lib": {"patches": ["patches/fix.patch"]}})
    ws.run("lock", "r1")

    def without_cmake(deps):
        _, own = deps["lib"]["patches"]
        deps["lib"]["patches"] = [own | {"state": "applied"}]

    edit_lock(ws, without_cmake)
    ws.run("check", "r1", "--locked", "--offline")


def test_a_dependency_that_is_gone_is_not_taken_for_a_misspelling(ws, source, lib):
    cutlass = use("cutlass", lib.url, "v1")
    deps = {"qutlass": {"commit": lib.tags["v1"]}}
    source.release(cutlass + use("qutlass", lib.url, "v1"), deps=deps)
    ws.run("lock", "r1")
    source.release(cutlass, deps=deps)
    said = ws.check(code=1).about("app/qutlass")
    assert "no longer declares 'qutlass' Remove it from 'deps'" in said
    (ws.root / "versions/r1.lock.json").unlink()
    assert "declares no 'qutlass' Remove it" in ws.check(code=1).about("app/qutlass")


@pytest.mark.parametrize(
    ("cmake", "name", "said"),
    [
        ("{}", "cutlas", "Did you mean 'cutlass'?"),
        ("{}", "CUTLASS", "Did you mean 'cutlass'?"),
        ("if(OFF)\n{}endif()", "cutlass", "does not reach the declaration at CMakeLists.txt:2"),
    ],
)
def test_settings_for_no_dependency_are_given_their_cause(ws, source, lib, cmake, name, said):
    source.release(cmake.format(use("cutlass", lib.url, "v1")), deps={name: {"commit": lib.head}})
    assert said in ws.check(code=1).about(f"app/{name}")


def test_settings_for_a_dependency_that_may_be_absent_must_say_so(ws, source):
    source.release("", deps={"lib": {"env": "LIB_DIR"}})
    assert "add 'optional: true'" in ws.check(code=1).about("app/lib")
    source.release("", deps={"lib": {"env": "LIB_DIR", "optional": True}})
    assert not ws.check().about("app/lib")


def test_settings_that_have_no_effect_are_reported(ws, source, lib):
    deps = {"lib": {"skip": True, "patches": [ws.edits("fix", ("version", "v1", "v3"))]}}
    cmake = {"files": ["CMakeLists.txt", "cmkae/*"]}
    source.release(use("lib", lib.url, "v1"), deps=deps, cmake=cmake)
    ran = ws.check(code=1)
    assert "lib is skipped, so its patches are not applied" in ran.about("release")
    assert "the tree has none of cmkae/*" in ran.about("app cmake")


def test_a_variation_of_a_sound_release_is_sound(ws, source, lib):
    deps = {"lib": {"env": "LIB_DIR"}, "gone": {"optional": True}, "tests": {"skip": True}}
    accept = {"unread-cmake": ["app:CMakeLists.txt"], "literal-variable": ["env.PS1"]}
    keys = {"env": {"PS1": "$USER"}, "accept": accept}
    source.release("include(${FILE})\n" + use("lib", lib.url, "v1"), deps=deps, keys=keys)
    recipe = load(Workspace(ws.root), "r1")
    data = data_of(recipe.release)
    data["sources"]["app"]["deps"]["of-another-version"] = {"env": "OTHER_DIR"}
    recipe = varied(recipe, data, Trial("bisect", "one step"))
    findings = resolve(Origins(recipe, Store(), Engine()), None).findings
    assert [finding for finding in findings if finding.level == "error"] == []
