"""The compiler cache never gives a stale object."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.workspace import PROJECT

pytestmark = pytest.mark.programs("g++", "make", "ccache")

PRINT = 'int main() { __builtin_printf("%d", VALUE); }\n'
MAIN = '#include "tile.h"\n' + PRINT
RUN = "g++ main.o -o main && ./main"
RUN_CUDA = "g++ main.o -lcudart_static -o main && ./main"


def value(number):
    return f"#define VALUE {number}\n"


@pytest.mark.parametrize(
    ("command", "shadow"),
    [
        ("g++ -Iours -Itheirs", "ours/tile.h"),
        ("g++ -I ./ours/ -I theirs -MD", "ours/tile.h"),
        ("g++ -Itheirs", "src/tile.h"),
        ("g++ -iquote ours -Itheirs", "ours/tile.h"),
        ("g++ -isystem ours -isystem theirs -MMD -MF main.d", "ours/tile.h"),
        ("g++ -isystem $PWD/ours -idirafter theirs", "ours/tile.h"),
        ("CPATH=ours:theirs c++", "ours/tile.h"),
        ("g++ @flags", "our headers/tile.h"),
        ("ccache g++ -Iours -Itheirs", "ours/tile.h"),
        ("ccache /usr/bin/g++ -Iours -Itheirs", "ours/tile.h"),
        ('env -i PATH="$PATH" g++ -Iours -Itheirs', "ours/tile.h"),
    ],
)
def test_a_header_that_shadows_another_is_compiled(stage, command, shadow):
    stage.write(
        {"src/main.cc": MAIN, "theirs/tile.h": value(1), "flags": '-I"our headers" -Itheirs'}
    )
    script = f"{command} -c src/main.cc && {RUN}"
    stage.expect(script, "1", compiled=1)
    stage.write({str(Path(shadow).with_name("unrelated.h")): value(3)})
    stage.expect(script, "1", compiled=0)
    stage.write({shadow: value(2)})
    stage.expect(script, "2", compiled=1)


OPTIONAL = "\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n"


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("#include <deep/tile.h>\n", ""),
        ('#include "../ours/../link.h"\n', ""),
        ("#define NAME <deep/tile.h>\n#include NAME\n", ""),
        ("#include NAME\n", "'-DNAME=\"deep/tile.h\"'"),
        ("#define S(x) #x\n#define IN(a, b) S(a/b.h)\n#include IN(deep, tile)\n", ""),
        ("", "-include deep/tile.h"),
        ("/* why */ #  include \\\n <deep/tile.h>\r\n", ""),
        ("#if __has_include(<deep/optional>)" + OPTIONAL, ""),
        ("#define HAS(x) __has_include(x)\n#if 1 && \\\n HAS(<deep/optional>)" + OPTIONAL, ""),
        ("#if __has_include(NAME)" + OPTIONAL, "'-DNAME=<deep/optional>'"),
    ],
)
def test_a_new_header_is_noticed_however_it_is_named(stage, text, flags):
    stage.write(
        {
            "main.cc": text + PRINT,
            "theirs/deep/tile.h": value(1),
            "link.h": "#include <deep/tile.h>\n",
            "ours/empty": "",
        }
    )
    script = f"g++ -Iours -Itheirs -Itheirs/../ours {flags} -c main.cc && {RUN}"
    stage.expect(script, "1", compiled=1)
    stage.expect(script, "1", compiled=0)
    stage.write({"ours/deep/tile.h": value(2), "ours/deep/optional": ""})
    stage.expect(script, "2", compiled=1)


def test_both_variants_stay_cached_when_a_shadowing_header_comes_or_goes(stage):
    stage.write({"main.cc": MAIN, "theirs/tile.h": value(1), "spare/tile.h": value(2)})
    script = f"g++ -Iours -Itheirs -c main.cc && {RUN}"
    for compiled in (1, 0):
        stage.expect(script, "1", compiled=compiled)
        stage.expect(f"mv spare ours; {script}; mv ours spare", "2", compiled=compiled)


def test_an_edit_to_a_system_header_is_compiled_despite_mmd(stage):
    script = f"g++ -isystem theirs -MMD -c main.cc && {RUN}"
    for number in (1, 2):
        stage.write({"main.cc": MAIN, "theirs/tile.h": value(number)})
        stage.expect(script, str(number), compiled=1)


def test_an_edit_to_a_header_that_pragma_once_skipped_as_a_twin_is_compiled(stage):
    twin = "#pragma once\n#undef VALUE\n"
    main = '#include "a.h"\n#include "b.h"\n' + PRINT
    stage.write({"main.cc": main, "a.h": twin + value(1), "b.h": twin + value(1)})
    stage.expect(f"g++ -c main.cc && {RUN}", "1", compiled=1)
    stage.write({"b.h": twin + value(2)})
    stage.expect(f"g++ -c main.cc && {RUN}", "2", compiled=1)


def test_a_precompiled_header_that_appears_is_used(stage):
    stage.write({"main.cc": MAIN, "tile.h": value(1), "other.h": value(2)})
    stage.expect(f"g++ -c main.cc && {RUN}", "1", compiled=1)
    assert stage.run(f"g++ other.h -o tile.h.gch && g++ -c main.cc && {RUN}").out == "2"


def test_a_file_that_the_assembler_reads_is_never_stale(stage):
    embed = 'asm(".data\\ntext: .incbin \\"text\\"\\n.byte 0\\n.text"); extern char text[];\n'
    for text in ("old", "new"):
        stage.write({"main.cc": embed + "int main() { __builtin_puts(text); }", "text": text})
        stage.expect(f"g++ -c main.cc && {RUN}", text, compiled=1)


def test_the_date_follows_source_date_epoch(stage):
    stage.write({"main.cc": 'int main() { __builtin_puts(__DATE__ " " __TIME__); }'})
    for compiled in (1, 0):
        stage.expect(f"g++ -c main.cc && {RUN}", "Jan  1 1980 00:00:00", compiled=compiled)
    script = f"SOURCE_DATE_EPOCH=1 g++ -c main.cc && {RUN}"
    stage.expect(script, "Jan  1 1970 00:00:01", compiled=1)


def test_a_changed_assembler_compiles_again(stage):
    stage.write({"main.cc": value(1) + PRINT})
    for number in (2, 3):
        assembler = stage.root / "bin/as"
        edit = f"s/\\$1, %esi/${number}, %esi/; s/w1, 1$/w1, {number}/"
        assembler.write_text(f'#!/bin/bash\nsed -i \'{edit}\' "${{@: -1}}"\n/usr/bin/as "$@"\n')
        assembler.chmod(0o755)
        stage.expect(f"g++ -c main.cc && {RUN}", str(number), compiled=1)


def test_an_entry_with_no_marker_is_not_trusted(stage):
    stage.write({"main.cc": value(1) + PRINT})
    stage.run("g++ -c main.cc")
    shutil.rmtree(stage.root / "cache/markers")
    stage.expect(f"g++ -c main.cc && {RUN}", "1", compiled=1)


def test_the_real_ccache_called_by_path_is_not_stale(stage):
    script = f"CCACHE_DIR=own {shutil.which('ccache')} /usr/bin/g++ -Iours -Itheirs -c main.cc"
    sloppy = "export CCACHE_SLOPPINESS=include_file_ctime"
    stage.write({"main.cc": MAIN, "theirs/tile.h": value(1), "ours/empty": ""})
    assert stage.run(f"{sloppy}; {script} && {RUN}").out == "1"
    stage.write({"ours/tile.h": value(2)})
    assert stage.run(f"{sloppy}; {script} && {RUN}").out == "2"


def test_a_hit_writes_the_dependency_file_that_was_asked_for(stage):
    stage.write({"main.cc": MAIN, "tile.h": value(1)})
    script = "rm -f deps; g++ -MD -MP -MT target -MF deps -c main.cc"
    for compiled in (1, 0):
        stage.expect(script, "", compiled=compiled)
        assert re.match(r"target: main.cc .*\ntile.h:", (stage.tree / "deps").read_text(), re.S)


def test_a_failed_compile_shows_its_error(stage):
    stage.write({"main.cc": "#error on purpose\n"})
    assert stage.run("g++ -c main.cc", code=1).out.count("error: #error on purpose") == 1


HOST_AND_DEVICE = (
    '#ifdef __CUDA_ARCH__\n#include "device.h"\n#else\n#define VALUE {}\n'
    + PRINT.replace("{", "{{").replace("}", "}}")
    + "#endif\n"
)
MAKEFILE = "main.o: main.cu\n\t{} -Iours -Itheirs -c $< -o $@\n"


@pytest.mark.parametrize("nvcc", ["nvcc", "$(CUDA_HOME)/bin/nvcc", "ccache nvcc"])
def test_an_edit_to_host_code_is_compiled_from_a_makefile(stage, with_nvcc, nvcc):
    stage.write({"Makefile": MAKEFILE.format(nvcc), "device.h": ""})
    for number, compiled in ((1, 1), (1, 0), (2, 1)):
        stage.write({"main.cu": HOST_AND_DEVICE.format(number)})
        stage.expect(f"make -sB && {RUN_CUDA}", str(number), compiled=compiled)


def test_a_header_that_one_device_pass_reads_is_checked(stage, with_nvcc):
    unit = '#if __CUDA_ARCH__ == 900\n#include "tile.h"\n#endif\n'
    stage.write({"main.cu": unit, "theirs/tile.h": "", "flags": "-Iours -Itheirs"})
    targets = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
    script = f"nvcc {targets} --threads 2 --options-file flags -c main.cu"
    stage.expect(script, "", compiled=1)
    stage.write({"ours/unrelated.h": ""})
    stage.expect(script, "", compiled=0)
    stage.write({"ours/tile.h": "#error the new header\n"})
    assert "the new header" in stage.run(script, code=1).out


def test_a_command_of_a_torch_extension_is_cached_soundly(stage, with_nvcc):
    script = (
        "$CUDA_HOME/bin/nvcc --generate-dependencies-with-compile --dependency-output main.o.d"
        " -ccbin g++ -I$PWD/ours -I$PWD/theirs -c -c $PWD/main.cu -o $PWD/main.o"
        f" --compiler-options \"'-fPIC'\" '-DNAME=\"_gcc\"' -std=c++17 && {RUN_CUDA}"
    )
    stage.write({"main.cu": MAIN, "theirs/tile.h": value(1)})
    stage.expect(script, "1", compiled=1)
    (stage.tree / "main.o.d").unlink()
    stage.expect(script, "1", compiled=0)
    assert "theirs/tile.h" in (stage.tree / "main.o.d").read_text()
    stage.write({"ours/tile.h": value(2)})
    stage.expect(script, "2", compiled=1)


def test_cmake_compiles_only_the_unit_whose_header_is_shadowed(stage, with_nvcc):
    lists = """
        cmake_minimum_required(VERSION 3.20)
        project(main CUDA)
        add_executable(main main.cu other.cu)
        target_include_directories(main PRIVATE ours theirs)
        file(WRITE ${CMAKE_SOURCE_DIR}/toolkit ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT})
    """
    stage.write(
        {"CMakeLists.txt": lists, "main.cu": MAIN, "other.cu": "", "theirs/tile.h": value(1)}
    )
    cmake = Path(sys.executable).with_name("cmake")
    stage.run(f"{cmake} -B build -DCMAKE_CUDA_ARCHITECTURES=90")
    assert (stage.tree / "toolkit").read_text() == str(stage.toolkit)
    script = f"{cmake} --build build --clean-first >log && build/main"
    stage.expect(script, "1", compiled=2)
    stage.write({"ours/tile.h": value(2)})
    stage.expect(script, "2", compiled=1)


def test_nvccs_flags_from_the_environment_are_part_of_the_key(stage, with_nvcc):
    stage.write({"main.cu": PRINT})
    for number in (1, 2):
        script = f"NVCC_PREPEND_FLAGS=-DVALUE={number} nvcc -c main.cu && {RUN_CUDA}"
        stage.expect(script, str(number), compiled=1)


@pytest.mark.parametrize("tool", ["cuda/bin/ptxas", "cuda/nvvm/bin/cicc", "cuda/bin/gcc"])
def test_a_changed_tool_behind_nvcc_compiles_again(stage, with_nvcc, tool):
    path = stage.root / tool
    real = path.resolve() if path.exists() else shutil.which("gcc")
    stage.write({"main.cu": ""})
    for version in (1, 2):
        path.unlink(missing_ok=True)
        path.write_text(f'#!/bin/sh\n# {version}\nexec {real} "$@"\n')
        path.chmod(0o755)
        stage.expect("nvcc -c main.cu", "", compiled=1)
    stage.expect("nvcc -c main.cu", "", compiled=0)


def test_a_header_that_changes_during_the_stage_is_read_again(stage):
    """Its size and time stay, and it is old enough for its hash to have been kept."""
    stage.write({"main.cc": MAIN, "theirs/tile.h": value(1), "ours/empty": ""})
    script = f"g++ -Iours -Itheirs -c main.cc && {RUN}"
    edit = "printf '#include <t2.h>\\n' >theirs/tile.h; touch -r main.cc theirs/tile.h"
    add = "echo '#define VALUE {}' >{}/t2.h; sleep 1.1"
    steps = ["sleep 1.1", script, edit, add.format(2, "theirs"), script, add.format(3, "ours")]
    stage.expect("; ".join([*steps, script, script]), "1233", compiled=3)


def test_a_header_is_hashed_and_read_once_in_a_stage(tmp_path):
    (tmp_path / "tile.h").write_text(value(1))
    script = """
import pathlib, sys, time
sys.path.append(sys.argv[1])
from imgbuild_compiler import memo
memo.file_clock = lambda: time.time_ns() + 2 * 10**9  # The header is not a new file.
memo.remembered(pathlib.Path("table"), lambda path: print("read"), memo.stamps_of([sys.argv[2]]))
"""

    def use(path):
        command = [sys.executable, "-c", script, PROJECT / "build/lib/compiler", path]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    assert [use("tile.h"), use(tmp_path / "tile.h")] == ["read\n", ""]
    with (tmp_path / "table").open("ab") as table:
        table.write(b"\0\0\1\0the start of a record from a compile that was killed")
    (tmp_path / "tile.h").write_text(value(22))
    assert [use("tile.h"), use("tile.h")] == ["read\n", ""]


LIBRARY = {
    "a.cpp": '#include "tile.h"\nint b(), c(); int a() { return VALUE + b() + c(); }\n',
    "b.c": "int b() { return 1; }\n",
    "c.cc": "int c() { return 2; }\n",
    "theirs/tile.h": value(1),
}


@pytest.mark.parametrize(
    ("flags", "units"),
    [
        ("-std=c++20 -O3 -g0 -Wno-psabi -DA=1", 2),
        ("-O2 -g -fno-var-tracking", 2),
        ("-g -fno-var-tracking -gsplit-dwarf", 0),
        ("-MD", 0),
    ],
)
def test_a_library_from_one_command_is_cached_and_is_that_of_the_plain_command(stage, flags, units):
    stage.write(LIBRARY)
    stage.run("g++ -fPIC -c c.cc")
    arguments = f"-shared -fPIC {flags} -Iours -I theirs a.cpp c.o b.c -L. -lm -Wl,-z,now -o x.so"
    files = "rm -f x.*; {} && sha1sum x.*"
    for shadow, counts in (({}, (units, 0)), ({}, (0, units)), ({"ours/tile.h": value(2)}, None)):
        stage.write(shadow)
        plain = stage.run(files.format(f"{shutil.which('g++')} {arguments}"))
        wrapped = stage.run(files.format(f"g++ {arguments}"))
        assert wrapped.out == plain.out and "x.so" in plain.out
        assert (wrapped.compiled, wrapped.cached) == (counts or (units // 2, units // 2))


def test_a_library_from_one_command_is_in_the_profile(stage):
    """Only a host unit that takes a second of CPU time is reported, so this assembler does."""
    burn = "import time\nwhile time.process_time() < 1: pass"
    assembler = stage.root / "bin/as"
    assembler.write_text(f'#!/bin/sh\n{sys.executable} -c "{burn}"\nexec /usr/bin/as "$@"\n')
    assembler.chmod(0o755)
    stage.write({"api.cpp": "int a;"})
    [(name, result, *_)] = stage.run("g++ -shared api.cpp -o x.so").units
    assert name.endswith("/tree/api.cpp") and result == "compiled"
