"""build/compile.sh, run on this machine with the real gcc, nvcc and ccache."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import cuda
from support.workspace import PROJECT

pytestmark = pytest.mark.programs("g++", "make", "ccache")

PRINT = 'int main() { __builtin_printf("%d", VALUE); }\n'
MAIN = '#include "tile.h"\n' + PRINT
# With no external name, so that only the seed keeps two variants of it apart.
SAY = "namespace { struct Say { Say() { __builtin_putchar(LETTER); } }; } static Say say;\n"
RUN = "g++ main.o -o main && ./main"
RUN_CUDA = "g++ main.o -lcudart_static -o main && ./main"


def value(number):
    return f"#define VALUE {number}\n"


class Stage:
    """A source tree and a compiler cache. Each run starts afresh, as a compiling stage does."""

    def __init__(self, root):
        self.root = root
        self.tree = root / "tree"
        self.toolkit = root / "cuda"
        self.path = [root / "bin", self.toolkit / "bin", *os.environ["PATH"].split(os.pathsep)]
        for folder in (self.tree, root / "bin", root / "cache"):
            folder.mkdir()

    def add_toolkit(self):
        """A toolkit of links, with a copy of nvcc since that is wrapped in place."""
        shutil.copytree(cuda.TOOLKIT / "bin", self.toolkit / "bin", copy_function=os.symlink)
        shutil.copytree(cuda.TOOLKIT / "nvvm", self.toolkit / "nvvm", copy_function=os.symlink)
        for name in ("nvcc", "nvcc.profile"):
            (self.toolkit / "bin" / name).unlink()
        shutil.copy(cuda.TOOLKIT / "bin/nvcc", self.toolkit / "bin")
        (self.toolkit / "bin/nvcc.profile").write_text(cuda.LIGHTER_PROFILE)
        for name, target in {"include": "include", "lib": "lib", "lib64": "lib"}.items():
            (self.toolkit / name).symlink_to(cuda.TOOLKIT / target)

    def hide(self, program):
        """Leaves a program off the PATH."""
        folder = self.root / f"without-{program}"
        folder.mkdir()
        for file in Path("/usr/bin").iterdir():
            if file.name != program:
                (folder / file.name).symlink_to(file)
        self.path[2:] = [folder]

    def write(self, files):
        for name, text in files.items():
            path = self.tree / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            os.utime(path, (315532800, 315532800))

    def run(self, script, code=0):
        shutil.rmtree(self.root / "tmp", ignore_errors=True)
        (self.root / "tmp").mkdir()
        if not (self.toolkit / "bin/nvcc").exists():
            # The first nvcc on the PATH gets wrapped, which must never be this machine's own.
            (self.toolkit / "bin").mkdir(parents=True)
            (self.toolkit / "bin/nvcc").touch(0o755)
        environment = {
            "PATH": os.pathsep.join(map(str, self.path)),
            "TMPDIR": self.root / "tmp",
            "OUT": self.root / "out",
            "CUDA_HOME": self.toolkit,
            "LIBRARY_PATH": self.toolkit / "lib",
            "IMGBUILD_COMPILER_CACHE": self.root / "cache",
            "MAX_JOBS": "2",
            "SOURCE_DATE_EPOCH": "315532800",
            "TORCH_CUDA_ARCH_LIST": "12.1a",
        }
        command = ["bash", PROJECT / "build/compile.sh", "bash", "-ec", script]
        ran = subprocess.run(
            command, cwd=self.tree, env=environment, capture_output=True, text=True, check=False
        )
        assert ran.returncode == code, ran.stdout + ran.stderr
        lines = [line for line in ran.stdout.splitlines()[1:] if "imgbuild: unit: " not in line]
        counts = re.fullmatch(r"ccache: (\d+) compiled, (\d+) from the cache", "".join(lines[-1:]))
        if not counts:
            return SimpleNamespace(out="\n".join(lines), compiled=0, cached=0)
        return SimpleNamespace(
            out="\n".join(lines[:-1]), compiled=int(counts[1]), cached=int(counts[2])
        )

    def expect(self, script, out, *, compiled):
        ran = self.run(script)
        assert (ran.out, ran.compiled) == (out, compiled)


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest.fixture
def with_nvcc(stage):
    stage.add_toolkit()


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


@pytest.mark.parametrize(
    "script",
    [
        "for x in a b; do (cd $x; nvcc -c ../say.cu -I. -o say.o); mv $x/say.o $x.o; done",
        "for x in a b; do nvcc -c say.cu -DLETTER=\\'$x\\' -Ia; mv say.o $x.o; done",
        "for x in a b; do cp $x/letter.h .; nvcc -c say.cu; mv say.o $x.o; done",
        "nvcc -c a.cu b.cu",
    ],
    ids=["same output in two folders", "another define", "another header", "one command"],
)
def test_two_variants_of_a_unit_never_share_a_seed(stage, with_nvcc, script):
    stage.write({"main.cc": "int main() {}", "say.cu": '#include "letter.h"\n' + SAY})
    for letter in "ab":
        header = f"#ifndef LETTER\n#define LETTER '{letter}'\n#endif\n"
        stage.write({f"{letter}/letter.h": header, f"{letter}.cu": header + SAY})
    assert stage.run(f"{script}; g++ main.cc a.o b.o -lcudart_static; ./a.out").out == "ab"


def test_sources_of_one_name_stay_apart_when_one_command_links_them(stage, with_nvcc):
    stage.write({f"{x}/say.cu": f"#define LETTER '{x}'\n{SAY}" for x in "ab"})
    stage.write({"main.cc": "int main() {}"})
    assert stage.run("nvcc main.cc a/say.cu b/say.cu && ./a.out").out == "ab"


@pytest.mark.parametrize("folder", ["$(mktemp -d)", "$(mktemp -d $PWD/tmp.XXXXXXXXXX)"])
def test_an_object_is_repeatable_in_a_random_folder_with_no_ccache(stage, with_nvcc, folder):
    stage.hide("ccache")
    stage.write({"say.cu": SAY})
    script = f"cd {folder}; nvcc -DLETTER=97 -c $OLDPWD/say.cu -o say.o; sha1sum say.o"
    assert stage.run(script).out == stage.run(script).out


@pytest.mark.parametrize(
    ("compiler", "asking"),
    [
        ("g++ -O2 -g", "-fvar-tracking"),
        ("nvcc -O2 -Xcompiler=-fPIC,-g", "-Xcompiler=-fvar-tracking"),
    ],
)
def test_debug_information_has_no_location_lists_unless_asked(stage, with_nvcc, compiler, asking):
    stage.write({"a.cc": "int g(int); int f(int x) { return g(x) + g(x + 1); }"})
    sections = stage.run(f"{compiler} -c a.cc && readelf -SW a.o").out
    assert ".debug_line" in sections and ".debug_loc" not in sections
    assert ".debug_loc" in stage.run(f"{compiler} {asking} -c a.cc && readelf -SW a.o").out


def test_a_seed_that_the_build_gives_is_kept(stage, with_nvcc):
    ran = stage.run("touch a.cu; nvcc --dryrun --frandom-seed=7 -c a.cu")
    assert set(re.findall(r'-frandom-seed[= "]+(\d+)', ran.out)) == {"7"}


def test_nvcc_is_put_back_after_a_failure(stage, with_nvcc):
    stage.run("false", code=1)
    assert (stage.toolkit / "bin/nvcc").read_bytes() == (cuda.TOOLKIT / "bin/nvcc").read_bytes()
    assert not (stage.toolkit / "bin/nvcc.real").exists()


@pytest.mark.parametrize("compiler", ["nvcc", "g++"])
def test_a_wrapper_that_is_copied_into_the_output_is_refused(stage, compiler):
    ran = stage.run(f"mkdir $OUT && cp $(command -v {compiler}) $OUT/copy", code=1)
    assert f"copied imgbuild's compiler wrapper to {stage.root}/out/copy" in ran.out
