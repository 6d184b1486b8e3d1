"""Which libraries two dry runs find unchanged, with the real compiler and linker."""

import random
import shutil
import subprocess
import sys

import pytest

from support.marks import repetition
from support.workspace import PROJECT

sys.path.append(str(PROJECT / "build/lib/compiler"))
from imgbuild_compiler.choice import Published, choose
from imgbuild_compiler.state import State
from imgbuild_compiler.survey import survey_build

pytestmark = pytest.mark.programs("g++", "ccache")

BUILD = """
mkdir -p "$OUT"
gcc -fPIC -Ifirst -Iinclude $(cat a.flags) -c a.c
gcc -fPIC -Ifirst -Iinclude -c b.c
gcc -fPIC -Ifirst -Iinclude -c helper.c
ar rcs libhelper.a helper.o
gcc -shared a.o -Wl,--version-script,a.map -o "$OUT/a.so"
gcc -shared b.o -L. -lhelper @b.link -o "$OUT/b.so"
gcc -shared -fPIC -Ifirst -Iinclude c.c -o "$OUT/c.so"
"""
FILES = {
    "build.sh": BUILD,
    "a.c": '#include "shared.h"\n#include "a.h"\nint a(void) { return SHARED + A; }\nint a2;\n',
    "b.c": '#include "shared.h"\nint helper(void);\nint b(void) { return SHARED + helper(); }\n',
    "c.c": '#if __has_include("maybe.h")\nint extra;\n#endif\nint c(void) { return 3; }\n',
    "helper.c": "int helper(void) { return 2; }\n",
    "include/shared.h": "#define SHARED 100\n",
    "include/a.h": '#include "deep.h"\n#ifndef A\n#define A DEEP\n#endif\n',
    "include/deep.h": "#define DEEP 1\n",
    "a.flags": "-O1",
    "a.map": "{ global: a; local: *; };\n",
    "b.link": "-Wl,-z,relro",
    "README": "",
}
# Each is a file, the text to replace in it or None for all, the new text, and what it affects.
EDITS = {
    "nothing that is compiled": ("README", None, "words", ""),
    "a header that nothing includes": ("include/new.h", None, "#define SHARED 5\n", ""),
    "a source": ("a.c", "SHARED + A", "SHARED - A", "a"),
    "a source that the link compiles": ("c.c", "3", "4", "c"),
    "a member of a static library": ("helper.c", "2", "5", "b"),
    "a shared header": ("include/shared.h", "100", "200", "ab"),
    "a nested header": ("include/deep.h", "1", "7", "a"),
    "a header that hides another": ("first/shared.h", None, "#define SHARED 9\n", "ab"),
    "a header that is looked for": ("first/maybe.h", None, "", "c"),
    "a flag": ("a.flags", "-O1", "-O1 -DA=8", "a"),
    "a version script": ("a.map", "a;", "a; a2;", "a"),
    "a response file of the link": ("b.link", "relro", "relro -Wl,--wrap=puts", "b"),
    "a flag of the link": ("build.sh", "-lhelper", "-lhelper -Wl,-Bsymbolic", "b"),
    "an edit of an object": ("build.sh", "ar rcs", "objcopy --weaken-symbol=a a.o\nar rcs", "a"),
    "an edit of a library": ("build.sh", 'c.so"\n', 'c.so"\nobjcopy -N c "$OUT/c.so"\n', "c"),
    "bytes added to a library": (
        "build.sh",
        "mkdir",
        "trap 'echo >>\"$OUT/b.so\"' EXIT\nmkdir",
        "b",
    ),
}


def edited(*names, files=FILES):
    files = dict(files)
    for path, old, new, _ in map(EDITS.get, names):
        files[path] = new if old is None else files[path].replace(old, new)
    return files


def start_afresh(stage, files):
    for folder in (stage.tree, stage.root / "out"):
        shutil.rmtree(folder, ignore_errors=True)
    stage.write(files)


def survey(stage, files, own_texts=""):
    state = State(stage.root / "tmp/imgbuild-compilers")
    shutil.rmtree(state.folder, ignore_errors=True)
    State.create({"TMPDIR": str(stage.root / "tmp")}).own_texts.write_text(own_texts)

    def build():
        start_afresh(stage, files)
        return stage.run("bash -e build.sh", keep_state=True)

    return survey_build(state, stage.root / "out", build)


def choice(ours, reference, needs=None, native_units=0):
    wheel = {n: Published("", native_units, (needs or {}).get(n, []), "") for n in ours.binaries}
    return choose(ours, reference, wheel, ["sm_121a"])


def compiled(ours, reference, **options):
    return "".join(name[1] for name in sorted(choice(ours, reference, **options).compiled))


def clean_build(stage, files):
    start_afresh(stage, files)
    env = {"OUT": stage.root / "out", "PATH": "/usr/bin:/bin"}
    subprocess.run(["bash", "-e", "build.sh"], cwd=stage.tree, env=env, check=True)
    return {f"/{path.name}": path.read_bytes() for path in (stage.root / "out").iterdir()}


def test_each_edit_compiles_just_the_libraries_that_it_reaches(stage):
    reference = survey(stage, FILES).libraries()
    actual = {name: compiled(survey(stage, edited(name)), reference) for name in EDITS}
    assert actual == {name: edit[3] for name, edit in EDITS.items()}


@pytest.mark.parametrize("seed", [1, repetition(2), repetition(3)])
def test_a_reused_library_is_one_that_a_clean_build_leaves_unchanged(stage, seed):
    chance = random.Random(seed)
    reference, published = survey(stage, FILES).libraries(), clean_build(stage, FILES)
    reused = 0
    for _ in range(6):
        files = edited(*chance.sample(sorted(EDITS), chance.randint(0, 2)))
        path = chance.choice([name for name in sorted(files) if name.endswith((".c", ".h"))])
        number = chance.randrange(100)
        files[path] += chance.choice(["// %d\n", "static int n%d = 1;\n", "int n%d;\n"]) % number
        chosen, clean = choice(survey(stage, files), reference), clean_build(stage, files)
        assert all(clean[name] == published[name] for name in chosen.reused), files
        reused += len(chosen.reused)

        # With the other units left out, what is compiled still equals the clean build's.
        start_afresh(stage, files)
        (stage.root / "marks").write_text("\n".join(chosen.not_needed))
        marks = {"IMGBUILD_NOT_NEEDED": str(stage.root / "marks"), "CCACHE_DISABLE": ""}
        stage.run("bash -e build.sh", **marks)
        for name in published:
            content = (stage.root / "out" / name[1:]).read_bytes()
            assert (content == clean[name]) == (name in chosen.compiled), (name, files)
    assert reused


def test_a_unit_that_a_compiled_library_shares_is_compiled(stage):
    files = FILES | {"build.sh": BUILD.replace("a.o -Wl", "a.o helper.o -Wl")}
    reference = survey(stage, files).libraries()
    ours = survey(stage, edited("a source", files=files))
    chosen = choice(ours, reference)
    assert chosen.reused == ["/b.so", "/c.so"]
    left_out = {record.name for mark in chosen.not_needed for record in ours.records[mark]}
    assert not any(name.endswith("helper.c") for name in left_out)
    assert any(name.endswith("b.c") for name in left_out)


def test_libraries_that_link_one_another_have_one_origin(stage):
    files = FILES | {"build.sh": BUILD.replace("b.o -L.", 'b.o "$OUT/a.so" -L.')}
    reference = survey(stage, files).libraries()
    assert compiled(survey(stage, edited("a source", files=files)), reference) == "ab"
    linking = edited("a member of a static library", files=files)
    assert compiled(survey(stage, linking), reference) == "ab"
    vendored = {"/c.so": ["/app.libs/libfoo-1a2b.so"]}
    assert compiled(survey(stage, files), reference, needs=vendored) == "c"


def test_a_link_that_cannot_be_followed_compiles_everything(stage):
    files = FILES | {"build.sh": BUILD.replace("gcc -shared b.o", "/usr/bin/gcc -shared b.o")}
    chosen = choice(survey(stage, files), None)
    assert (chosen.reused, chosen.not_needed) == ([], [])


def test_a_unit_with_inputs_that_it_does_not_name_is_compiled(stage):
    files = FILES | {"helper.c": '__asm__(".incbin \\"README\\"");\n'}
    assert compiled(survey(stage, files), None) == "b"


def test_a_library_that_is_given_our_version_is_compiled(stage):
    files = FILES | {"a.flags": '-DVERSION="1.0+gabc"'}
    assert compiled(survey(stage, files, own_texts="1.0+gabc"), None) == "a"


def test_temporary_folders_do_not_count(stage):
    files = FILES | {"build.sh": 'cd "$(mktemp -d)" && cp -a "$OLDPWD"/* .\n' + BUILD}
    assert compiled(survey(stage, files), survey(stage, files).libraries()) == ""


def test_cuda_units_are_compared_for_host_and_device(stage, with_nvcc):
    source = '#ifdef __CUDA_ARCH__\n#include "device.h"\n#else\n#include "host.h"\n#endif\n'
    nvcc = "nvcc -gencode arch=compute_121a,code=sm_121a -Xcompiler -fPIC"
    script = f"""mkdir -p "$OUT"
    {nvcc} -dc a.cu && {nvcc} -dlink a.o -o link.o && g++ -shared a.o link.o -o "$OUT/a.so"
    {nvcc} -shared b.cu -o "$OUT/b.so" """
    files = {"build.sh": script, "a.cu": source, "b.cu": "", "inner.h": "", "device.h": ""}
    files["host.h"] = '#include "inner.h"\n'
    ours = survey(stage, files)
    assert compiled(ours, None, native_units=1) == ""
    assert compiled(ours, None, native_units=0) == "ab"  # The wheel has only PTX in their place.
    changed = survey(stage, files | {"inner.h": "int x;"})
    assert compiled(changed, ours.libraries(), native_units=1) == "a"


def test_a_cmake_project_is_followed_through_its_install(stage):
    cmake = """cmake_minimum_required(VERSION 3.26)
    project(app C)
    add_library(a MODULE a.c)
    add_library(b MODULE b.c helper.c)
    set_target_properties(a b PROPERTIES PREFIX "" INSTALL_RPATH $ORIGIN BUILD_RPATH /build)
    include_directories(include)
    target_link_options(a PRIVATE LINKER:--version-script=${CMAKE_SOURCE_DIR}/a.map)
    install(TARGETS a b DESTINATION .)
    """
    script = (
        'cmake -B build && cmake --build build && cmake --install build --strip --prefix "$OUT"'
    )
    files = FILES | {"CMakeLists.txt": cmake, "build.sh": script}
    reference = survey(stage, files).libraries()
    assert compiled(survey(stage, edited("a version script", files=files)), reference) == "a"


LINK = 'gcc -shared a.o -o "$OUT/a.so"'
USER = {"a.c": '#include "made.h"\nint a(void) { return MADE; }\n'}
REGISTERS = "extern int n;\n__attribute__((constructor)) static void add(void) { n += %s; }\n"


@pytest.mark.parametrize(
    ("script", "files"),
    [
        pytest.param(
            f"gcc -c h.c && ar csrDT h.a h.o && gcc -c a.c && {LINK} h.a", {}, id="thin archive"
        ),
        pytest.param(
            f'mkdir "a b" && gcc -c h.c a.c && ar rcs "a b/libh.a" h.o && {LINK} -L"a b" -lh',
            {},
            id="space",
        ),
        pytest.param(
            f"f=$(gcc -c test.c 2>/dev/null && echo a.c || echo h.c); gcc -c $f -o a.o && {LINK}",
            {"test.c": "int f(void) { return no_such_name; }"},
            id="feature test",
        ),
        pytest.param(
            f'gcc -c h.c && echo "#define MADE 1$(sum <h.o|cut -c-5)" >made.h; gcc -c a.c; {LINK}',
            USER,
            id="embedded object",
        ),
        pytest.param(
            f"gcc -c h.c gen.c && gcc gen.o h.o -o gen && ./gen >made.h && gcc -c a.c && {LINK}",
            USER
            | {"gen.c": '#include <stdio.h>\nint n;\nint main() { printf("#define MADE %d", n); }'},
            id="generator",
        ),
        pytest.param(
            f"cp -p h.c tmpl_gemm_a.h && cp -p a.c tmpl_gemm_b.h && gcc -c both.c -o a.o && {LINK}",
            {"both.c": '#include "tmpl_gemm_a.h"\n#include "tmpl_gemm_b.h"\n'},
            id="names that look temporary",
        ),
    ],
)
def test_a_change_is_seen_however_it_reaches_the_library(stage, script, files):
    files = {
        "build.sh": f'mkdir -p "$OUT"\n{script}',
        "a.c": "int a;",
        "h.c": REGISTERS % 1,
    } | files
    reference = survey(stage, files).libraries()
    assert compiled(survey(stage, files), reference) == ""
    assert compiled(survey(stage, files | {"h.c": REGISTERS % 2}), reference) == "a"


@pytest.mark.parametrize(
    "use", ['nm -D "$OUT/a.so" >"$OUT/symbols"', 'LD_PRELOAD="$OUT/c.so" /bin/true']
)
def test_a_build_that_looks_into_a_library_compiles_everything(stage, use):
    assert compiled(survey(stage, FILES | {"build.sh": BUILD + use}), None) == "abc"
