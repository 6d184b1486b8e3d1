"""The compiler wrapper makes objects repeatable, and leaves no trace of itself."""

import re
import subprocess

import pytest

from support import cuda

pytestmark = pytest.mark.programs("g++", "make", "ccache")

# With no external name, so that only the seed keeps two variants of it apart.
SAY = "namespace { struct Say { Say() { __builtin_putchar(LETTER); } }; } static Say say;\n"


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


def test_make_gets_the_releases_flags_and_no_jobs_that_it_did_not_ask_for(stage):
    rules = "BACKEND = cpu\nall: one two\none:\n\t@sleep 0.2; touch made\n"
    stage.write({"Makefile": rules + "two:\n\t@test -f made && echo $(BACKEND)\n"})
    assert stage.run("make").out == "cpu"
    assert stage.run("make", MAKEFLAGS="BACKEND=cuda").out == "cuda"


def test_a_release_may_lower_the_jobs_of_cmake_and_cargo_but_not_raise_them(stage):
    script = "echo $CMAKE_BUILD_PARALLEL_LEVEL $((CARGO_BUILD_JOBS == MAX_JOBS))"
    assert stage.run(script, CMAKE_BUILD_PARALLEL_LEVEL="1", CARGO_BUILD_JOBS="99").out == "1 1"


@pytest.mark.parametrize("has_ccache", [True, False])
@pytest.mark.parametrize("flags", ["-mtune=native", "@flags"])
def test_code_for_the_builders_own_processor_is_noted(stage, flags, has_ccache):
    if not has_ccache:
        stage.hide("ccache")
    note = stage.root / "cache.native-cpu"
    stage.write({"a.c": "int a;", "flags": "-O2 -march=native", "build.sh": f"gcc {flags} -c a.c"})
    stage.run("gcc -O2 -Dnative -c a.c")
    assert not note.exists()
    stage.run("sh build.sh")
    assert note.exists()


def test_a_flag_for_this_processor_in_an_options_file_is_noted_on_a_cache_hit(stage, with_nvcc):
    stage.write({"a.cc": "int a;", "flags": "-Xcompiler -march=native"})
    for compiled in (1, 0):
        ran = stage.run("nvcc -optf flags -c a.cc")
        assert f"ccache: {compiled} compiled" in ran.out
        (stage.root / "cache.native-cpu").unlink()


def test_the_seed_is_the_checksum_of_the_folder_and_the_command(stage, with_nvcc):
    """Another seed would change the objects, and so the identity, of existing releases."""
    stage.write({"a.cu": ""})
    ran = stage.run("nvcc --dryrun -t 2 -c a.cu -I$TMPDIR/random/include")
    folder = re.sub(r"^/tmp/[^/]+", "TEMPORARY", str(stage.tree))
    text = f"{folder}\na.o\na.cu\n--dryrun\n-c\n-ITEMPORARY/include\n"
    checksum = subprocess.check_output(["cksum"], input=text, text=True).split()[0]
    assert set(re.findall(r'-frandom-seed[= "]+(\d+)', ran.out)) == {checksum}


def test_the_builds_environment_and_the_wrappers_python_leave_each_other_alone(stage):
    broken = "raise SystemExit('a module of the build was imported')"
    stage.write({"a.c": "int a;", "re.py": broken, "sitecustomize.py": broken, "libm.so.6": ""})
    compiler = stage.root / "bin/cc"
    compiler.write_text("#!/bin/sh\nenv | grep -E '^(LC_|LD_|PYTHON|IMGBUILD_SAVED)' | sort\n")
    compiler.chmod(0o755)
    variables = "LD_LIBRARY_PATH=. PYTHONHOME=/nowhere PYTHONPATH=."
    assert stage.run(f"env -i {variables} $(command -v cc) a.c").out.split() == variables.split()


@pytest.mark.parametrize("has_python", [True, False])
@pytest.mark.parametrize(
    "flood",
    [
        "yes 'a warning'",
        "yes '[1/2] Building'",
        "yes '[==>  ] 50%' | tr '\\n' '\\r'",
        "cat /dev/zero",
    ],
    ids=["lines", "progress", "progress bar", "one line"],
)
def test_a_flood_of_output_is_bounded_and_keeps_the_error_at_its_end(stage, flood, has_python):
    """It is so much that a loop in bash would need many minutes."""
    if not has_python:
        stage.hide("python*")
        flood = flood.replace("cat /dev/zero", "yes | tr -d '\\n'")  # bash skips null bytes.
    script = f"echo first; {flood} | head -c 300M; echo; echo 'error: the last line'; exit 3"
    out = stage.run(script, code=3).out
    assert len(out) < 1700 << 10
    assert "first\n" in out and out.endswith("\nerror: the last line")


def test_after_a_flood_ninjas_first_failure_is_shown(stage):
    flood = "yes 'a warning' | head -n 500000"
    ran = stage.run(f"{flood}; echo 'FAILED: a.o'; echo 'a.c:1: error'; {flood}; false", code=1)
    assert "\nFAILED: a.o\na.c:1: error\n" in ran.out


def test_only_the_last_state_of_a_progress_bar_is_logged(stage):
    script = r"printf '1%%\r'; sleep 0.1; printf '50%%\r100%%\r'; sleep 0.1; printf '\ndone'"
    assert stage.run(script).out == "100%\ndone"
