"""What the `arch` gate accepts of our own files, and of a wheel that was built for many GPUs."""

import subprocess

import pytest

from imgbuild.cuda import fatbin
from imgbuild.cuda.arch import Arch
from imgbuild.cuda.verdict import Binary, judge
from support import cuda

GB10 = Arch.parse("12.1a")
# One unit of each shape in the aarch64 wheel of vLLM 0.36.0.
VLLM = {
    "_C_stable_libtorch.abi3.so": ["sm_80 sm_90 sm_120", "sm_90a", "sm_120f", "sm_80 compute_80"],
    "_flashmla_C.abi3.so": ["sm_90a sm_100f"],
    "vllm_flash_attn/_vllm_fa2_C.abi3.so": ["sm_80 compute_80"],
}
CONTAINS = ["vllm/_*_C*.so", "vllm/_C*.so"]


def unit(targets):
    def of(kind):
        return tuple(Arch.parse(one) for one in targets.split() if one.startswith(kind))

    return fatbin.Unit(0, 0, of("sm_"), of("compute_"), relocatable=False)


def verdict(files, contains=(), **keys):
    binaries = [Binary(f"/vllm/{n}", [*map(unit, units)], **keys) for n, units in files.items()]
    problems, counts = judge(GB10, binaries, contains, {})
    return "\n".join(problems) or counts


def test_a_wheel_for_many_gpus_passes_where_our_own_build_of_it_would_not():
    files = VLLM | {"_moe_C.so": ["sm_120"]}
    counts = "ours: no CUDA code; vllm: 3 native, 2 PTX-only, 2 for other GPUs"
    assert verdict(files, CONTAINS, wheel="vllm") == counts
    assert "unit 2 of 4 has only sm_90a" in verdict(files)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"_C.so": ["sm_90a", "sm_80 compute_80"]}, "_C.so: unit 1 of 2 has only sm_90a"),
        ({"_C.so": ["sm_120", "sm_120a"]}, "_C.so: unit 2 of 2 has only sm_120a"),
        ({"_C.so": ["sm_121"], "old.so": ["sm_90"]}, "old.so: unit 1 of 1 has only sm_90"),
        ({"_C.so": ["compute_80"]}, "_C.so contains no sm_121a code, only: compute_80"),
        ({"_C.so": ["sm_90a"], "other.so": ["sm_121"]}, "_C.so contains no sm_121a code"),
    ],
)
def test_a_wheel_that_was_not_built_for_the_gpu_is_refused(files, problem):
    assert problem in verdict(files, ["vllm/_C*.so"], wheel="vllm")


def test_a_published_wheel_may_hold_a_library_for_each_toolkit():
    files = {"cuda118.so": ["sm_80 sm_90"], "cuda130.so": ["sm_90 sm_120"]}
    assert verdict(files, wheel="w", is_published=True).endswith("1 native, 1 for other GPUs")
    del files["cuda130.so"]
    assert "has only sm_80, sm_90" in verdict(files, wheel="w", is_published=True)


def test_a_published_wheel_that_compiles_at_run_time_may_hold_kernels_for_other_gpus():
    assert verdict({"k.cubin": ["sm_103a"]}, wheel="w", is_published=True).endswith("other GPUs")
    assert "has only sm_103a" in verdict({"k.so": ["sm_103a"]}, wheel="w", is_published=True)
    assert "has only sm_103a" in verdict({"k.cubin": ["sm_103a"]}, wheel="w")


def test_device_code_in_a_file_of_its_own_is_read(tmp_path):
    def nvcc(*options):
        subprocess.run([cuda.TOOLKIT / "bin/nvcc", *options], cwd=tmp_path, check=True)

    def made(*options):
        nvcc(*options, "-o", "out")
        with (tmp_path / "out").open("rb") as file:
            [one] = fatbin.units(file)
        return " ".join(one.targets()), one.ptx_version >> 16, one.relocatable

    (tmp_path / "k.cu").write_text("__global__ void kernel(int* x) { *x = 1; }\n")
    nvcc(cuda.LIGHTER, "-ptx", "-arch=compute_80", "k.cu")
    for target in ("sm_90", "sm_120a", "sm_121"):
        assert made("-cubin", f"-arch={target}", "k.ptx") == (target, 0, False)
    assert made("-cubin", "-arch=sm_90", "-rdc=true", "k.ptx") == ("sm_90", 0, True)
    both = "-gencode=arch=compute_80,code=[compute_80,sm_90]"
    assert made("-fatbin", both, "k.ptx") == ("sm_90 compute_80", 9, False)
