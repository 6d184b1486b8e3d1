import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.cmake.reader.declared import declared, survey
from support.published import files_of


def declare(tag, name="dep", url="u"):
    return f"FetchContent_Declare({name} GIT_REPOSITORY {url} GIT_TAG {tag})\n"


def tags(text, variables=None, env=None, **others):
    found = declared({"CMakeLists.txt": text, **others}, variables or {}, env or {})
    return {name: dep.tag for name, dep in found.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('SET(T "v1" CACHE STRING "doc")\n' + declare("${T}"), "v1"),
        ("set(A_B v1)\nset(N B)\n" + declare('"${A_${N}}"'), "v1"),
        (f"#[[ {declare('v0')} ]]\n# {declare('v0')}{declare('[=[v1]=] # why')[:-2]}\n)", "v1"),
        (
            'if(DEVICE STREQUAL "rocm")\nset(T v0)\nelse()\nset(T v1)\nendif()\n' + declare("${T}"),
            "v1",
        ),
        (
            "if(DEFINED ENV{T})\nset(T $ENV{T})\nelse()\nset(T v1)\nendif()\n" + declare("${T}"),
            "v1",
        ),
        ("if(NOT DEFINED T)\nset(T v1)\nendif()\n" + declare("${T}"), "v1"),
        (f"if(DIR)\nFetchContent_Declare(dep SOURCE_DIR x)\nelse()\n{declare('v1')}endif()", "v1"),
        (
            "function(add name tag)\n"
            + declare("${tag}", "${name}")
            + "endfunction()\nadd(DEP v1)",
            "v1",
        ),
        (declare("v1") + declare("v2"), "v1"),
        (
            "FetchContent_Populate(dep SOURCE_DIR x GIT_REPOSITORY u GIT_TAG v1 GIT_PROGRESS TRUE)",
            "v1",
        ),
        ("ExternalProject_Add(dep GIT_REPOSITORY u)", "master"),
        (
            "if(CUDA_VERSION VERSION_LESS 13)\nset(T v0)\nelse()\nset(T v1)\nendif()\n"
            + declare("${T}"),
            None,
        ),
        (f"if(FOUND)\n{declare('v0')}else()\n{declare('v1')}endif()", None),
        ("set(T v0)\nstring(REPLACE 0 1 T ${T})\n" + declare("${T}"), "v1"),
        ("FetchContent_Declare(dep URL http://127.0.0.1/dep.tar)", None),
        ("FetchContent_Declare(dep URL http://127.0.0.1/a/b/-/archive/v1/b-v1.zip)", "v1"),
        ("if(A)\nset(T v0)\nendif()\nset(T v1 CACHE STRING doc)\n" + declare("${T}"), None),
        ("if(A)\nset(T v0)\nendif()\nif(NOT T)\nset(T v1)\nendif()\n" + declare("${T}"), None),
        ("if(A)\nset(END -rc)\nendif()\n" + declare("v1${END}"), None),
        ("if(A)\nset(T v1)\nendif()\n" + declare("${T}"), "v1"),
        ("file(STRINGS pin T)\nif(NOT T)\nset(T v0)\nendif()\n" + declare("${T}"), None),
        ("set(T v0)\nforeach(T ${TAGS})\n" + declare("${T}") + "endforeach()", None),
        (f"if(A)\n{declare('v1')}{declare('v2')}endif()", "v1"),
        (
            "set(T v1)\nfunction(f)\nif(A)\nset(T v0 PARENT_SCOPE)\nreturn()\nendif()\n"
            "endfunction()\nf()\n" + declare("${T}"),
            None,
        ),
        (
            f"if(A)\nmacro(f)\n{declare('v0')}endmacro()\nelse()\n"
            f"macro(f)\n{declare('v1')}endmacro()\nendif()\nf()",
            None,
        ),
    ],
)
def test_the_pin_is_the_one_that_cmake_would_use_or_none(text, expected):
    assert tags(text, {"DEVICE": "cuda"}) == {"dep": expected}


def test_a_file_that_this_build_does_not_reach_declares_nothing():
    top = (
        'if(DEVICE STREQUAL "cpu")\ninclude(cpu.cmake)\nreturn()\n'
        "endif()\nset(T v1)\ninclude(${CMAKE_CURRENT_LIST_DIR}/gpu.cmake)"
    )
    others = {"cpu.cmake": declare("v0", "onednn"), "gpu.cmake": declare("${T}", "cutlass")}
    assert tags(top, {"DEVICE": "cuda"}, **others) == {"cutlass": "v1"}
    assert tags(top, {"DEVICE": "cpu"}, **others) == {"onednn": "v0"}


tests = ['A STREQUAL "x"', "V VERSION_LESS 12.9", "DEFINED ENV{E}", 'A MATCHES "^x"']
atoms = st.sampled_from(["A", "B", "C", "ON", "0", *tests])
conditions = st.recursive(
    atoms,
    lambda inner: (
        st.builds("NOT ({})".format, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["AND", "OR"]), inner)
    ),
    max_leaves=5,
)
assignments = st.builds(
    "set({} {})\n".format, st.sampled_from("ABCT"), st.sampled_from(["x", "OFF", "${A}", '"y${T}"'])
)
programs = st.recursive(
    assignments,
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds(
            "if({})\n{}elseif({})\n{}else()\n{}endif()\n".format,
            conditions,
            inner,
            conditions,
            inner,
            inner,
        )
    ),
    max_leaves=8,
)


@settings(max_examples=60)
@given(programs)
def test_where_all_is_known_the_reader_agrees_with_cmake(tmp_path, program):
    text = "set(A x)\nset(B OFF)\nset(C ON)\nset(T t)\nset(V 12.10)\n" + program
    (tmp_path / "test.cmake").write_text(
        f'cmake_minimum_required(VERSION 3.20)\n{text}message("${{T}}-${{A}}-${{B}}-${{C}}")'
    )
    said = subprocess.run(
        ["cmake", "-P", tmp_path / "test.cmake"], capture_output=True, text=True, check=True
    )
    assert tags(text + declare("${T}-${A}-${B}-${C}")) == {"dep": said.stderr.strip()}


@pytest.mark.parametrize(
    "program",
    [
        "set(T a)\nfunction(f)\nset(T b PARENT_SCOPE)\nset(T c)\nendfunction()\nf()",
        "function(f)\nset(T a CACHE STRING doc)\nendfunction()\nf()\nset(T b CACHE STRING doc)",
        "cmake_minimum_required(VERSION 3.20)\nset(T a)\nset(T b CACHE STRING doc)",
        "set(T a)\nset(T b CACHE STRING doc FORCE)",
        "set(ENV{PIN} a)\nset(T $ENV{PIN})",
        "set(T a)\nblock()\nset(T b)\nendblock()",
        "set(T a)\nblock(PROPAGATE T)\nset(T b)\nendblock()",
        "set(X a)\nmacro(f X)\nset(Y ${X})\nendmacro()\nf(b)\nset(T ${X}${Y})",
        'function(f)\ncmake_parse_arguments(P "" "TAG" "" ${ARGN})\n'
        "set(T ${P_TAG} PARENT_SCOPE)\nendfunction()\ncmake_language(CALL f TAG a)",
        'string(REGEX REPLACE "^v([0-9]+)\\\\.x$" "r\\\\1" T v12.x)\nstring(TOUPPER ${T} T)',
        "list(APPEND L a b)\nset(T t)\nforeach(I IN LISTS L)\ninclude(CMakeParseArguments)\n"
        "string(APPEND T ${I})\nendforeach()",
    ],
)
def test_a_computed_value_is_the_one_that_cmake_computes(tmp_path, program):
    text = f"cmake_minimum_required(VERSION 3.25)\n{program}\n"
    (tmp_path / "test.cmake").write_text(text + 'message("${T}")')
    said = subprocess.check_output(
        ["cmake", "-P", tmp_path / "test.cmake"], stderr=subprocess.STDOUT, text=True
    )
    assert tags(text + declare("${T}")) == {"dep": said.strip()}


def test_a_loop_declares_each_of_its_items():
    loop = "set(a_TAG v1)\nset(b_TAG v2)\nforeach(N a b)\n" + declare("${${N}_TAG}", "${N}")
    assert tags(f"{loop}endforeach()") == {"a": "v1", "b": "v2"}


@pytest.mark.parametrize("version", ["0.28.0", "0.34.0"])
def test_vllms_cmake_is_read_with_no_false_alarm(version):
    files = files_of(f"vllm-{version}", r"CMakeLists\.txt|cmake/.*\.cmake")
    texts = {f"/source/{name}": text for name, text in files.items()}
    listed = [name for name in files if name == "CMakeLists.txt" or "external_projects" in name]
    found = survey(listed, texts.get, {"VLLM_TARGET_DEVICE": "cuda"}, {})
    assert found.doubts == []
    assert all(dep.url and dep.tag and not dep.unclear for dep in found.declared.values())
    triton = found.declared["triton_kernels"]
    assert (triton.url, triton.tag) == ("https://github.com/triton-lang/triton.git", "v3.5.1")


def test_calls_that_nest_too_deeply_are_refused_by_line():
    chain = "".join(f"function(f{n})\nf{n + 1}()\nendfunction()\n" for n in range(1500))
    with pytest.raises(CheckFailed, match=r"CMakeLists.txt:\d+: over the limit of 80"):
        tags(chain + "f0()")


WORDS = ["if", "endif", "else", "set", "function", "endfunction", "f", "include", declare("x")]
MARKS = ["(", ")", '"', "${", "}", "[[", "#", "\\", " ", "\n"]


@given(st.lists(st.sampled_from(WORDS + MARKS)))
def test_any_text_is_read_or_refused_with_its_line(pieces):
    try:
        found = tags("".join(pieces))
    except CheckFailed as error:
        assert error.message.startswith("CMakeLists.txt:")  # noqa: PT017
    else:
        assert found.keys() <= {"dep"}


@pytest.fixture
def consumer(ws, repo):
    """A source whose CMake declares `lib` at some tag, and a function to release it."""
    lib = repo("lib", {"lib.h": "old"})
    lib.git("tag", "v1")

    def release(cmake, **deps):
        app = repo(
            f"app{len(list(lib.path.parent.iterdir()))}", {"CMakeLists.txt": f"project(x)\n{cmake}"}
        )
        ws.release(
            sources={"app": app.pin() | {"cmake": {"files": ["CMakeLists.txt"]}, "deps": deps}}
        )

    return lib, release


def test_another_pin_than_the_release_expects_fails_with_both(ws, consumer):
    lib, release = consumer
    old, new = lib.head, lib.change({"lib.h": "new"})
    release(declare("v1", "lib", lib.url), lib={"commit": new})
    said = ws.check(code=1).about("app/lib")
    assert (
        f"CMakeLists.txt:2 declares v1, which is {old}, but versions/r1.yaml:13 expects {new}"
        in said
    )


def test_a_new_dependency_is_reported_and_locked(ws, consumer):
    lib, release = consumer
    release("")
    ws.run("lock", "r1")
    release(declare("v1", "lib", lib.url))
    assert "a new dependency, declared at CMakeLists.txt:2" in ws.check().about("app/lib")
    ws.run("lock", "r1")
    assert ws.lock()["sources"]["app"]["deps"]["lib"]["commit"] == lib.head


def test_a_pin_that_cannot_be_worked_out_is_asked_for(ws, consumer):
    lib, release = consumer
    cmake = declare("${FROM_ELSEWHERE}", "lib", lib.url)
    release(cmake)
    assert "CMakeLists.txt:2: the pin of lib cannot be determined Give" in ws.check(code=1).about(
        "app/lib"
    )


def test_the_release_may_give_a_pin_that_cannot_be_worked_out(ws, consumer):
    lib, release = consumer
    cmake = declare("${FROM_ELSEWHERE}", "lib", lib.url)
    release(
        cmake, lib={"commit": lib.head, "patches": [ws.edits("fix", ("lib.h", "old", "patched"))]}
    )
    assert ws.checkout("app/lib") == {"lib.h": "patched"}
