"""The check of the machine, on recorded forms of what Docker, nvidia-smi and the driver say."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from imgbuild.core import events
from imgbuild.core.errors import MissingResource
from imgbuild.engine.client import Engine
from imgbuild.gating.gpu.access import Access, BaseAccess
from imgbuild.gating.gpu.holders import Holder, gpu_holders, has_gpu
from imgbuild.gating.gpu.machine import KERNELS, SERVER, WORKLOAD, Machine, need_of, shortage_hiding
from imgbuild.gating.gpu.refusal import Refusal
from imgbuild.pipeline import gpu as before_compile
from imgbuild.pipeline.assemble import Options
from imgbuild.pipeline.budget import check_memory
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.release import Release
from support.workspace import PROJECT, STAND_INS

GIB = 1 << 30
MODEL = [Holder("glm")]
DESKTOP = [Holder("gnome-remote-desktop-daemon (process 7)", may_serve=False)]
FLUSH = "sudo sh -c 'sync; echo 3 > /proc/sys/vm/drop_caches'"
CUDA_IMAGE = ["CUDA_VERSION=13.0.2", "NVIDIA_REQUIRE_CUDA=cuda>=13.0"]


def container(env=(), name="glm", **config):
    config = {"Runtime": "runc", "DeviceRequests": None, "Devices": []} | config
    return {"Id": f"id-of-{name}", "Name": f"/{name}", "HostConfig": config, "Config": {"Env": env}}


def requesting(driver="", count=0, ids=None):
    return container(DeviceRequests=[{"Driver": driver, "Count": count, "DeviceIDs": ids}])


def visible(devices, runtime="nvidia"):
    return container([*CUDA_IMAGE, f"NVIDIA_VISIBLE_DEVICES={devices}"], Runtime=runtime)


def engine_with(*containers, name="elsewhere"):
    return SimpleNamespace(containers=lambda: list(containers), info={"Name": name})


def report(available, free=None, kind="shared"):
    """Of a GPU with 120 GiB. `free` is less than `available` if the page cache is full."""
    gpu = f"GPU memory: {(free or available) * GIB} {120 * GIB} {kind}"
    return f"{gpu}\nMemTotal:  {120 << 20} kB\nMemAvailable:  {available << 20} kB\n"


CONTAINERS = {
    "--gpus=all": (requesting(count=-1), True),
    "--gpus=device=0": (requesting(ids=["0"]), True),
    "compose": (requesting("nvidia", 1), True),
    "--gpus=0": (requesting(), False),
    "CDI": (requesting("cdi", ids=["nvidia.com/gpu=all"]), True),
    "CDI for another device": (requesting("cdi", ids=["example.com/nic=0"]), False),
    "device file": (container(Devices=[{"PathOnHost": "/dev/nvidia0"}]), True),
    "other device file": (container(Devices=[{"PathOnHost": "/dev/fuse"}]), False),
    "privileged, as BuildKit is": (container(Privileged=True), False),
    "default runtime": (container(None, Runtime="nvidia"), False),
    "all": (visible("all"), True),
    "listed": (visible("0, 1", "nvidia-cdi"), True),
    "void": (visible("void"), False),
    "void among others": (visible("0,void"), False),
    "none": (visible("none"), False),
    "empty": (visible(""), False),
    "unset": (container(CUDA_IMAGE, Runtime="nvidia"), False),
    "unset in a legacy image": (container(CUDA_IMAGE[:1], Runtime="nvidia"), True),
    "CUDA image under runc": (visible("all", "runc"), False),
}


@pytest.mark.parametrize("case", CONTAINERS)
def test_only_a_container_that_was_given_a_gpu_holds_it(case):
    inspected, holds = CONTAINERS[case]
    assert has_gpu(inspected) == holds


def test_processes_of_this_machine_hold_the_gpu_too(ws, monkeypatch):
    rows = [
        "4194301, /usr/libexec/gnome-remote-desktop-daemon, 176",
        "4194302, /usr/bin/vllm serve --api-key hunter2, 98000",
        "4194303, python3, [N/A]",
    ]
    ws.write("bin/nvidia-smi", "#!/bin/sh\necho '" + "\n".join(rows) + "'").chmod(0o755)
    monkeypatch.setenv("PATH", f"{ws.root}/bin{os.pathsep}{os.environ['PATH']}")
    assert gpu_holders(engine_with(container(), name=socket.gethostname())) == [
        Holder("gnome-remote-desktop-daemon (process 4194301)", may_serve=False),
        Holder("vllm serve (process 4194302)"),
        Holder("python3 (process 4194303)", may_serve=False),
    ]
    assert gpu_holders(engine_with(container())) == []


@pytest.mark.parametrize(
    ("default", "options", "is_hidden"),
    [
        ("nvidia", [], True),
        ("nvidia", ["--gpus=all"], False),
        ("nvidia", ["--device=nvidia.com/gpu=all"], False),
        ("runc", [], False),
    ],
)
def test_our_containers_get_no_gpu_from_the_default_runtime(default, options, is_hidden):
    engine = Engine()
    engine.info = {"DefaultRuntime": default}
    with engine.container("image", ["true"], options) as (_, arguments):
        assert ("--env=NVIDIA_VISIBLE_DEVICES=void" in arguments) == is_hidden


def test_a_compile_is_refused_only_beside_a_real_holder():
    release = Release(name="x", base="x", jobs={"memory": "1GiB"})
    crowded = SimpleNamespace(free_memory=11 * GIB, total_memory=121 * GIB)
    database = container(name="postgres", Runtime="nvidia")
    check_memory(release, crowded, engine_with(database))
    with pytest.raises(MissingResource, match="is free while glm holds the GPU"):
        check_memory(release, crowded, engine_with(database, visible("all")))


@pytest.mark.parametrize(
    ("settings", "need"),
    [
        ({"probe": "units"}, KERNELS),
        ({"mounts": {"/models": "/srv/models"}}, WORKLOAD),
        ({"scores": {"speed": {"at_least": 1}}}, WORKLOAD),
        ({"probe": "serving"}, SERVER),
        ({"keep_jit": True}, SERVER),
    ],
)
def test_a_gate_that_may_load_a_model_needs_more_room(settings, need):
    assert need_of("gate", Gate(gpu=True, **settings)) == need


BEFORE = {
    "idle": ([], report(118), SERVER, None),
    "a full page cache alone": ([], report(118, free=2), SERVER, None),
    "a desktop": (DESKTOP, report(110), SERVER, None),
    "a holder that leaves room": (MODEL, report(20), KERNELS, None),
    "a model that is still loading": (MODEL, report(118), SERVER, "is serving: glm holds the GPU"),
    "a model": (MODEL, report(7), KERNELS, "7.0 GiB of 120.0 GiB of memory is free while glm"),
    "a benchmark beside a model": (MODEL, report(20), WORKLOAD, "and 60.0 GiB is needed"),
    "an unknown holder": ([], report(20), SERVER, "20.0 GiB of 120.0 GiB of memory is free, and"),
    "a GPU's own memory": ([], report(118, free=2, kind="own"), KERNELS, "2.0 GiB of 120.0 GiB"),
    "only the system's figures": ([], report(7).partition("\n")[2], KERNELS, "7.0 GiB of 120.0"),
    "exclusive mode": ([], "busy or unavailable (CUDA error 46)", KERNELS, "CUDA cannot start"),
    "a killed check": ([], "exit status 137", KERNELS, "CUDA cannot start"),
    "another error": ([], "unknown error (CUDA error 209)", KERNELS, None),
}


@pytest.mark.parametrize("case", BEFORE)
def test_a_gate_starts_only_if_the_machine_has_room(case):
    holders, driver_report, need, cause = BEFORE[case]
    shortage = Machine(holders, driver_report).shortage(need)
    assert cause in shortage.message if cause else shortage is None


def test_a_first_cuda_call_that_fails_for_memory_comes_with_nvidias_remedy():
    shortage = Machine([], f"out of memory (CUDA error 2)\n{report(118)}").shortage(KERNELS)
    assert shortage.message == "CUDA cannot start: out of memory (CUDA error 2)"
    assert FLUSH in shortage.advice


@pytest.mark.parametrize(
    "failure",
    [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "torch.AcceleratorError: CUDA error: out of memory",
        "CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate(handle)",
        "unit 3: out of memory (CUDA error 2)",
        "Free memory on device cuda:0 (74.9/120 GiB) on startup is less than desired",
    ],
)
def test_running_out_of_gpu_memory_is_a_verdict_only_on_an_idle_machine(failure):
    idle, cached = Machine([], report(118)), Machine([], report(118, free=75))
    assert FLUSH in idle.shortage_behind(failure, SERVER, before=cached).advice
    assert cached.shortage_behind(failure, SERVER, before=idle) is None
    assert cached.shortage_behind("got '398'", SERVER, before=cached) is None


@pytest.mark.programs("gcc")
@pytest.mark.parametrize(
    "script",
    [["bash", "build/lib/host/driver.sh"], [sys.executable, "-I", "gates/lib/driver.py", "--use"]],
    ids=["in a base", "in an image"],
)
def test_both_scripts_report_what_the_check_reads(script, tmp_path):
    source, library = STAND_INS / "driver.c", tmp_path / "libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    env = os.environ | {"GPU": "12 1", "LD_LIBRARY_PATH": str(tmp_path), "TMPDIR": str(tmp_path)}

    def shortage(state):
        (tmp_path / "state").write_text(state)
        output = subprocess.check_output(script, cwd=PROJECT, env=env, text=True)
        assert "MemAvailable:" in output
        return Machine([], output).shortage(KERNELS)

    assert shortage("118") is None
    assert shortage("3").message.startswith("3.0 GiB of 120.0 GiB")
    assert FLUSH in shortage("118 2").advice


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (BaseAccess("13.0", None, report(7)), "7.0 GiB of 120.0 GiB"),
        (Refusal("no usable GPU: out of memory (CUDA error 2)", has_gpu=True), FLUSH),
    ],
)
def test_a_shortage_is_named_before_the_compile_which_goes_on(answer, cause, monkeypatch):
    monkeypatch.setattr(before_compile, "_try_base", lambda *_: answer)
    recipe = SimpleNamespace(gates_for=lambda **_: {"units": Gate(gpu=True)})
    base = SimpleNamespace(engine=engine_with())
    seen = []
    with events.listening(seen.append):
        before_compile.check_gpu(recipe, base, SimpleNamespace(cuda_arch="12.1a"), Options())
    [warning] = seen
    assert warning.subject.startswith("the gate units cannot run") and cause in warning.subject


def test_a_busy_gpu_that_does_not_answer_is_not_taken_for_no_gpu():
    broken = Access(why_not="no usable GPU: initialization error (CUDA error 3)")
    assert shortage_hiding(engine_with(), broken) is None
    shortage = shortage_hiding(engine_with(visible("all")), broken)
    assert shortage.message == f"{broken.why_not}; glm holds the GPU"
