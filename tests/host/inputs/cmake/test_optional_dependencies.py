"""Dependencies that CMake downloads only under a condition."""

import pytest

from support.workspace import PROJECT

CUTLASS = (PROJECT / "scripts/rehearsal/stand-ins/cutlass/CMakeLists.txt").read_text()


def use(name, origin):
    return f"FetchContent_Declare({name} {origin})\nFetchContent_MakeAvailable({name})\n"


def optional(name, origin):
    return f"if(WANTED)\n{use(name, origin)}endif()\n"


@pytest.fixture
def release(ws, repo):
    """Writes a release whose source needs `outer`, which has some CMake of its own."""

    def write(cmake, own=""):
        outer = repo("outer", {"CMakeLists.txt": cmake})
        top = use("outer", f"GIT_REPOSITORY {outer.url} GIT_TAG {outer.head}")
        app = repo("app", {"CMakeLists.txt": f"project(app)\n{top}{own}"})

        def with_keys(**keys):
            ws.release(sources={"app": app.pin() | {"cmake": {}} | keys})

        with_keys()
        return with_keys

    return write


def test_a_conditional_download_whose_address_nothing_sets_is_not_mentioned(ws, release):
    others = [
        optional("a", 'GIT_REPOSITORY "${MIRROR}" GIT_TAG v1'),
        optional("b", "URL $ENV{ARCHIVE} URL_HASH SHA256=00"),
        optional("c", "URL ${MIRROR}/c.tar.gz"),
    ]
    release(CUTLASS + "".join(others), own=optional("d", "URL ${ARCHIVE}"))
    checked = ws.check()
    subjects = ["app cmake", "app/nvmmh", "app/a", "app/b", "app/c", "app/d"]
    assert not any(map(checked.about, subjects))


def test_once_the_release_sets_the_address_the_advice_pins_it(ws, release, repo):
    lib = repo("lib", {"lib.h": "1"})
    with_keys = release(CUTLASS)
    cmake = {"variables": {"CUTLASS_NVMMH_URL": "http://127.0.0.1:1/lib.tar"}}
    with_keys(cmake=cmake)
    assert "give 'nvmmh' its 'url' and 'commit'" in ws.check().about("app/nvmmh")
    with_keys(cmake=cmake, deps={"nvmmh": {"url": lib.url, "commit": lib.head}})
    assert ws.checkout("app/nvmmh") == {"lib.h": "1"}


def test_a_download_for_the_top_project_alone_is_not_mentioned_in_a_dependency(ws, release):
    extra = use("extra", "GIT_REPOSITORY http://127.0.0.1:1/extra.git GIT_TAG v1")
    release(
        f"project(outer)\nif(${{CMAKE_PROJECT_NAME}} STREQUAL ${{PROJECT_NAME}})\n{extra}endif()"
    )
    assert not ws.check().about("app/extra")
