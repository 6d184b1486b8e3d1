"""The default gates look at everything that we built."""

import subprocess
from importlib.metadata import PathDistribution

import pytest

from gates.lib import binaries
from gates.lib.probe import Image
from gates.lib.requirements import unmet
from imgbuild.cuda import elf
from imgbuild.cuda.arch import Arch
from support import cuda, engines, projects
from support.index import sdist

NCCL = "echo 'int version(void) {{ return {}; }}' | gcc -xc - -shared -Wl,-soname,{} -o {}"


def test_a_program_that_lacks_a_library_fails_without_a_python_section(ws, docker, commands):
    commands(
        NCCL.format(1, "libgone.so", "libgone.so"),
        "echo 'int version(); int main() { return version(); }' >main.c",
        "gcc main.c -L. -lgone -o $OUT/broken",
        "echo 'int main() {}' | gcc -xc - -static -o $OUT/static",
        "gcc -c main.c -o $OUT/main.o",
        "objcopy --only-keep-debug libgone.so $OUT/libgone.so.debug",
    )
    detail = ws.build(code=1).gates["symbols"]["detail"]
    assert detail == "/broken: libgone.so is not found\n/broken: version is not found"


def test_the_default_gates_judge_an_image_with_no_python(ws, docker, commands):
    def failures(image):
        gates = ws.run("verify", image, "--json", code=1).gates
        return {name: gate["detail"] for name, gate in gates.items() if gate["state"] != "pass"}

    ws.write("versions/note", "one")
    commands(
        "mkdir -p $OUT/usr/local/lib $OUT/usr/local/bin",
        NCCL.format(1, "libours.so.1", "$OUT/usr/local/lib/libours.so.1"),
        "echo 'int version(); int main() { return version(); }' >main.c",
        "gcc main.c $OUT/usr/local/lib/libours.so.1 -o $OUT/usr/local/bin/tool",
        "echo 'int main() {}' | gcc -xc - -static -o $OUT/static",
        base=docker.derive(f"{ws.name}:base", f"FROM {engines.BASE}\nRUN rm /usr/bin/python3*"),
        files={"/note": "note"},
        cmd=["tool"],
    )
    gates = ws.build().gates
    assert {gate["state"] for gate in gates.values()} == {"pass"}
    assert gates["symbols"]["detail"] == "all symbols resolve in 2 files"

    steps = f"FROM {ws.tag}\nRUN rm /usr/local/lib/libours.so.1 && echo two >/note"
    failed = failures(docker.derive(f"{ws.name}:lacking", steps))
    assert "/usr/local/bin/tool: libours.so.1 is not found" in failed["symbols"]
    assert "tool cannot be loaded: libours.so.1 => not found" in failed["entrypoint"]
    assert failed["identity"].split("\n") == [
        "/usr/local/lib/libours.so.1 of tool is missing",
        "/note is not the locked versions/note",
    ]
    other = NCCL.format(2, "libours.so.1", "/usr/local/cuda/lib64/libours.so.1")
    failed = failures(docker.derive(f"{ws.name}:displaced", f"FROM {ws.tag}\nRUN {other}"))
    assert failed["symbols"].endswith("by name loads /usr/local/cuda/lib64/libours.so.1")


@pytest.mark.smoke
def test_code_for_another_gpu_fails_in_an_image_with_no_python(ws, docker, repo, tmp_path):
    library = cuda.library(tmp_path / "libk.so", "sm_121a", "sm_90")
    (tmp_path / "k.ptx").write_text(".version 9.0\n.target sm_90\n.entry k() { ret; }")
    subprocess.run([cuda.TOOLKIT / "bin/ptxas", "-arch=sm_90", "k.ptx"], cwd=tmp_path, check=True)
    files = {"libk.so": library.read_bytes(), "k.cubin": (tmp_path / "elf.o").read_bytes()}
    build = {"with": "commands", "run": ["cp libk.so $OUT", "install -D k.cubin $OUT/lib/k.cubin"]}
    ws.release(sources={"tool": repo("tool", files).pin() | {"build": build}}, base=engines.DEBIAN)
    detail = ws.build(code=1).gates["arch"]["detail"]
    assert "/libk.so: unit 2 of 2 has only sm_90" in detail
    assert "/lib/k.cubin: unit 1 of 1 has only sm_90" in detail


def test_what_is_compiled_from_a_source_distribution_is_gated(ws, docker, index):
    setup = (
        "from setuptools import Extension, setup\n"
        "setup(name='dep', version='1.0', ext_modules=[Extension('dep', ['dep.c'])])\n"
    )
    files = {
        "PKG-INFO": "Metadata-Version: 2.2\nName: dep\nVersion: 1.0\n",
        "setup.py": setup,
        "dep.c": "void missing(); void f() { missing(); }\n",
    }
    index.add(sdist("dep", "1.0", files))
    ws.release(python=projects.PYTHON | {"packages": ["dep"]})
    gates = ws.build(code=1).gates
    assert gates["symbols"]["detail"].endswith(".so: missing is not found")
    assert (gates["arch"]["state"], gates["identity"]["state"]) == ("pass", "pass")


def test_a_wheel_that_displaces_a_library_of_ours_is_named(ws, docker, commands, index, tmp_path):
    def user_of(name, *options):
        subprocess.run(NCCL.format(1, name, name), shell=True, cwd=tmp_path, check=True)
        (tmp_path / "user.c").write_text("int version(); int f() { return version(); }")
        link = ["gcc", "-shared", "-fPIC", "user.c", f"./{name}", *options, "-o", "user.so"]
        subprocess.run(link, cwd=tmp_path, check=True)
        return (tmp_path / "user.so").read_bytes()

    files = {
        "dep/with_rpath.so": user_of("libnccl.so.2", "-Wl,-rpath,$ORIGIN"),
        "dep/libnccl.so.2": (tmp_path / "libnccl.so.2").read_bytes(),
        "dep/libloaded.so.1": (tmp_path / "libnccl.so.2").read_bytes(),
        "dep/content.so": user_of("libfound.so.1"),
        "dep/wanting.so": user_of("liblost.so.1"),
    }
    index.wheel("dep", "1.0", files)
    site = "/opt/venv/lib/python3.11/site-packages"
    by_name = ("libnccl.so.2", "libloaded.so.1", "libfound.so.1")
    commands(
        "mkdir -p $OUT/usr/local/lib $OUT/opt/lib",
        *(NCCL.format(2, name, f"$OUT/usr/local/lib/{name}") for name in by_name),
        NCCL.format(2, "liblost.so.1", "$OUT/opt/lib/liblost.so.1"),
        python=projects.PYTHON | {"packages": ["dep"]},
    )
    gates = ws.build(code=1).gates
    assert gates["symbols"]["detail"].replace(f"{site}/", "").split("\n") == [
        "we built /opt/lib/liblost.so.1, but dep/wanting.so does not find liblost.so.1",
        "we built /usr/local/lib/libloaded.so.1, but a wheel has its own: dep/libloaded.so.1",
        "we built /usr/local/lib/libnccl.so.2, but dep/with_rpath.so loads dep/libnccl.so.2",
    ]


def test_a_folder_on_the_path_that_hides_our_package_fails_identity(ws, docker, app):
    hide = ["install -D -m 644 /dev/null $OUT/workspace/app/__init__.py"]
    app().release({"build": {"with": "wheel", "run": hide}}, env={"PYTHONPATH": "/workspace"})
    detail = ws.build(code=1).gates["identity"]["detail"]
    assert detail.startswith("'import app' gives /workspace/app/__init__.py")


@pytest.mark.programs("g++")
def test_the_cuda_code_in_a_static_archive_is_read(tmp_path):
    (tmp_path / "a_name_too_long_for_a_header.cu").write_text("__global__ void kernel() {}\n")
    (tmp_path / "odd.txt").write_text("odd")
    nvcc = f"{cuda.TOOLKIT}/bin/nvcc -gencode=arch=compute_90,code=sm_90 -c *.cu"
    subprocess.run(f"{nvcc} && ar rcs lib.a odd.txt *.o", shell=True, cwd=tmp_path, check=True)
    archive = tmp_path / "lib.a"
    assert [unit.targets() for unit in binaries.cuda_units(archive)] == [["sm_90"]]
    archive.write_bytes(archive.read_bytes()[:-100])
    with pytest.raises(elf.Damaged):
        binaries.cuda_units(archive)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("dep>=1", None),
        ("dep>=2", "app requires dep>=2, and the image has 1.5+cu130"),
        ("dep==1.5", None),
        ("absent; python_version >= '3'", "app requires absent, which is neither"),
        ("absent; sys_platform == 'win32'", None),
        ("absent; extra == 'test'", None),
        ("dep[cu13]", "dep[cu13] requires kernels, which is neither"),
        ("Left_Out>=1", None),
        ("forced>=2", None),
    ],
)
def test_every_part_of_a_requirement_is_checked(tmp_path, line, fault):
    def project(name, *requires):
        (tmp_path / name).mkdir()
        needs = "".join(f"Requires-Dist: {one}\n" for one in requires)
        (tmp_path / name / "METADATA").write_text(f"Name: {name}\nVersion: 1.5+cu130\n{needs}")
        return PathDistribution(tmp_path / name)

    installed = {"dep": project("dep", "kernels; extra == 'cu13'"), "forced": project("forced")}
    image = Image(Arch.parse("12.1a"), {}, ["left-out"], ["forced"])
    faults = list(unmet(image, project("app", line), installed))
    assert [detail.startswith(fault) for detail in faults] == ([True] if fault else [])


def test_the_base_is_checked_on_an_engine_that_lacks_it(
    ws, docker, registry, tmp_path, monkeypatch
):
    def base_image(name):
        steps = f"FROM {engines.DEBIAN}\nRUN echo {name} >/name\n"
        return docker.derive(name, steps)

    def push(name):
        docker("push", "--quiet", base_image(name))
        return docker.inspect(name)["RepoDigests"][0]

    ws.release(base=push(f"{registry}/base:1"))
    ws.build()
    arch = ws.lock()["platform"].removeprefix("linux/")
    alias = f"localhost/imgbuild-base:{ws.lock()['base']['digest'][:32]}-{arch}"
    docker("rmi", alias, f"{registry}/base:1")
    labels = docker.inspect(ws.tag)["Config"]["Labels"]
    other = f"FROM {engines.DEBIAN}\nENV TORCH_CUDA_ARCH_LIST=12.1a TEST={ws.name[-8:]}\n"
    docker.derive(f"{ws.name}:other", other, *(f"--label={k}={v}" for k, v in labels.items()))

    def settings(image, *options, code):
        only = ("--only", "settings", "--json")
        return ws.run("verify", image, *only, *options, code=code).gates["settings"]["detail"]

    wrong = "its first layers are not those of the locked base"
    assert settings(f"{ws.name}:other", "--offline", code=1) == wrong  # By the store's note.
    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "a-node's-store"))
    checked, unchecked = settings(ws.tag, "--offline", code=0).split("\n")
    assert "base" not in checked
    assert unchecked.startswith("not checked: the first layers")
    promoted = ws.run("verify", ws.tag, "--promote", "--offline", "--json", code=3)
    assert promoted.gates["settings"]["state"] == "not-run"
    assert settings(f"{ws.name}:other", code=1) == wrong  # By the registry.
    assert "lock, base, " in settings(ws.tag, "--offline", code=0)
