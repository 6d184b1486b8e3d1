"""The PTX-only units of a linked library become machine code, in their old places."""

import shutil
import subprocess
import sys

import pytest

from imgbuild.cuda import fatbin
from support import cuda
from support.workspace import PROJECT


@pytest.fixture
def assemble(tmp_path):
    def run(*libraries):
        script = PROJECT / "build/lib/reuse/assemble.py"
        command = [sys.executable, "-B", script, cuda.TOOLKIT / "bin", tmp_path / "cache", "12.1a"]
        env = {"PYTHONPATH": PROJECT / "build/lib/compiler"}
        return subprocess.check_output([*command, *libraries], env=env, text=True)

    return run


def units(path):
    with path.open("rb") as file:
        return fatbin.units(file)


def test_only_ptx_only_units_change_and_the_result_repeats(assemble, tmp_path):
    library = cuda.library(tmp_path / "a.so", "sm_80 compute_80", "sm_120f", "sm_90a")
    before, original = units(library), library.read_bytes()
    copies = [shutil.copy(library, tmp_path / name) for name in ("b.so", "c.so")]
    assert "1 assembled" in assemble(library)
    assert [unit.targets() for unit in units(library)] == [["sm_121"], ["sm_120f"], ["sm_90a"]]
    start, end = before[0].offset, before[0].offset + before[0].size
    after = library.read_bytes()
    assert (after[:start], after[end:]) == (original[:start], original[end:])

    assert "0 assembled" in assemble(copies[0])
    [entry] = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert "1 assembled" in assemble(copies[1])
    assert [copy.read_bytes() for copy in copies] == [after, after]


def test_a_unit_that_does_not_fit_is_named_and_left(assemble, tmp_path):
    library = cuda.library(tmp_path / "a.so", "compute_80")
    original = library.read_bytes()
    assert "unit 1 of a.so stays PTX only, since its machine code is larger" in assemble(library)
    assert library.read_bytes() == original


def test_the_options_that_came_with_the_ptx_are_used(assemble, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(float* x) { x[0] = x[1] * x[2] + x[3]; }")
    nvcc = [cuda.TOOLKIT / "bin/nvcc", cuda.LIGHTER, "-arch=sm_80", "-fatbin", "k.cu", "-o"]
    subprocess.run([*nvcc, "plain"], cwd=tmp_path, check=True)
    subprocess.run([*nvcc, "unoptimised", "-Xptxas=-O0"], cwd=tmp_path, check=True)
    assert "2 assembled" in assemble(tmp_path / "plain", tmp_path / "unoptimised")
    assert len({entry.read_bytes() for entry in (tmp_path / "cache").iterdir()}) == 2
