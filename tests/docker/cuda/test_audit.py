import io
import random
import re
import subprocess
import zipfile

import pytest

from imgbuild.cuda import elf, fatbin
from imgbuild.cuda.arch import Arch
from support import cuda

UNITS = ["sm_120", "sm_120a", "sm_120f", "sm_121", "sm_121a", "sm_90 compute_80"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return cuda.library(tmp_path_factory.mktemp("cuda") / "mixed.so", *UNITS)


@pytest.mark.parametrize("arch", ["12.1a", "12.1", "121", "sm_121a"])
def test_on_a_gb10_only_the_120a_unit_is_refused(ws, library, arch):
    [file] = ws.run("audit", library, "--arch", arch, "--json", code=1).json["files"]
    assert [file[key] for key in ("units", "native", "ptx_only", "unrunnable")] == [6, 4, 1, 1]
    assert file["unrunnable_units"] == [1 + UNITS.index("sm_120a")]


@pytest.mark.parametrize(
    ("code", "gpu", "as_machine_code", "as_ptx"),
    [
        ("9.0", "9.0", True, True),
        ("9.0a", "9.0", True, True),
        ("8.0", "9.0", False, True),
        ("8.0", "8.9", True, True),
        ("12.1", "9.0", False, False),
        ("12.1", "12.0", False, False),
        ("9.0a", "12.1", False, False),
        ("10.0f", "10.3", True, True),
        ("10.0f", "12.1", False, False),
    ],
)
def test_what_runs_where(code, gpu, as_machine_code, as_ptx):
    code, gpu = Arch.parse(code), Arch.parse(gpu)
    assert (code.runs_on(gpu), code.compiles_for(gpu)) == (as_machine_code, as_ptx)


def test_the_reader_agrees_with_cuobjdump(library):
    with library.open("rb") as file:
        ours = [
            f"sm_{arch.code.removesuffix('f')}"
            for unit in fatbin.units(file)
            for arch in unit.machine_code
        ]
    listed = subprocess.check_output(
        [cuda.TOOLKIT / "bin/cuobjdump", "--list-elf", library], text=True
    )
    assert ours == re.findall(r"\.(sm_\w+)\.cubin", listed)


def test_a_wheel_is_audited_file_by_file(ws, library):
    with zipfile.ZipFile(ws.root / "a-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(library, "a/_C.so")
        wheel.writestr("a/__init__.py", "")

    def paths(target):
        return [
            f["path"]
            for f in ws.run("audit", target, "--arch", "12.0", "--json", code=1).json["files"]
        ]

    assert paths(ws.root / "a-1-py3-none-any.whl") == ["a/_C.so"]


def test_a_folder_is_audited_with_the_wheels_in_it(ws, library):
    with zipfile.ZipFile(ws.root / "a-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(library, "a/_C.so")
        wheel.writestr("a/__init__.py", "")
    ws.write("lib/renamed.bin", library.read_bytes())

    def paths(target):
        return [
            f["path"]
            for f in ws.run("audit", target, "--arch", "12.0", "--json", code=1).json["files"]
        ]

    assert paths(ws.root) == ["a-1-py3-none-any.whl/a/_C.so", "lib/renamed.bin"]


def test_a_library_with_nothing_to_refuse_passes(ws, tmp_path):
    path = cuda.library(tmp_path / "good.so", "sm_121a")
    assert "1      1       0         0" in ws.run("audit", path, "--arch", "12.1a").out


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "its section table ends at byte"),
        (
            lambda data: data.replace(b"\x50\xed\x55\xba\x01", b"\x50\xed\x55\xba\x07"),
            "unknown layout",
        ),
        (lambda data: b"text", "neither a 64-bit ELF file nor a wheel"),
    ],
)
def test_a_damaged_library_is_a_clear_error(ws, library, damage, message):
    path = ws.write("bad.so", damage(library.read_bytes()))
    assert message in ws.run("audit", path, "--arch", "12.1a", code=2).err


def test_no_damage_crashes_or_hangs_the_reader(library):
    data, rng = library.read_bytes(), random.Random(27)
    starts = [unit.offset for unit in fatbin.units(io.BytesIO(data))]
    table = int.from_bytes(data[40:48], "little")
    places = [*range(6, 64), *range(table, len(data)), *(s + i for s in starts for i in range(80))]
    outcomes = set()
    for _ in range(4000):
        damaged = bytearray(data)
        for place in rng.sample(places, rng.randint(1, 6)):
            damaged[place] = rng.choice([0, 255, rng.randrange(256)])
        try:
            outcomes.add(len(fatbin.units(io.BytesIO(damaged))))
        except elf.Damaged:
            outcomes.add("refused")
    assert {"refused", len(UNITS)} <= outcomes


def test_a_strangers_image_of_another_platform_is_read_without_running_it(ws, docker, library):
    ws.write("files/site-packages/torch/lib/libtorch_cuda.so", library.read_bytes())
    ws.write(
        "files/site-packages/torch/version.py",
        "__version__ = '2.13.0+cu130'\ncuda: Optional[str] = '13.0'\n",
    )
    ws.write("files/usr/local/cuda/bin/nvcc", "")
    ws.write("Dockerfile", 'FROM scratch\nCOPY files /\nENTRYPOINT ["vllm", "serve"]\n')
    docker("buildx", "build", "--platform=linux/arm64", f"--tag={ws.tag}", ws.root)
    audit = ws.run("audit", ws.tag, "--arch", "12.1a", "--json", code=1).json
    assert [(f["path"], f["unrunnable"]) for f in audit["files"]] == [
        ("/site-packages/torch/lib/libtorch_cuda.so", 1)
    ]
    about = audit["image"]
    assert (about["platform"], about["entrypoint"]) == ("linux/arm64", ["vllm", "serve"])
    assert about["torch"] == "2.13.0+cu130, CUDA 13.0"
    assert about["jit"]["nvcc"] == ["/usr/local/cuda/bin/nvcc"]
    assert about["jit"]["gcc"] == []
