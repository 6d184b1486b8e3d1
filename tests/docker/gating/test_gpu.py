import json
import math
import subprocess

import pytest

from gates.lib.probe import Failed, compare
from support import engines, projects
from support.gpu import hide_gpu
from support.ssh import reach_over_ssh
from support.workspace import STAND_INS

REFERENCE = [[1.0, -2.0], [3.0, 0.5]]


@pytest.mark.parametrize(
    "result",
    [
        [[1.0, -2.0], [3.0, 0.6]],
        [[0, 0], [0, 0]],
        [[1.0, -2.0], [3.0, math.nan]],
        [[1.0, -2.0], [math.inf, 0.5]],
        [1.0],
    ],
    ids=["wrong", "zeros", "NaN", "infinite", "short"],
)
def test_a_kernel_with_wrong_results_fails(result):
    compare("kernel", [[1.001, -2.0], [3.0, 0.5]], REFERENCE)
    with pytest.raises(Failed, match="kernel: "):
        compare("kernel", result, REFERENCE)


@pytest.mark.parametrize(
    ("reference", "options"),
    [(REFERENCE, {"atol": 5}), ([0.0, 0.0], {}), ([], {}), ([math.nan], {})],
)
def test_a_comparison_that_could_not_fail_is_an_error(reference, options):
    with pytest.raises(ValueError, match=r"proves nothing|empty or not finite"):
        compare("kernel", reference, reference, **options)


def test_a_candidate_is_promoted_over_ssh_only_by_a_pass_on_the_right_gpu(
    ws, docker, index, new_engine, tmp_path, stack, monkeypatch
):
    ws.defaults["base"] = engines.PYTHON_BASE
    host, driver = new_engine(), tmp_path / "libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", STAND_INS / "driver.c", "-o", driver], check=True)

    def install(gpu):
        mount = {
            "hostPath": str(driver),
            "containerPath": "/usr/lib/libcuda.so.1",
            "options": ["ro", "bind"],
        }
        device = {"name": "all", "containerEdits": {"env": [f"GPU={gpu}"], "mounts": [mount]}}
        (host.home / "cdi").mkdir(exist_ok=True)
        (host.home / "cdi/gpu.json").write_text(
            json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [device]})
        )
        host.stop()
        host.start()

    ws.release(
        python=projects.PYTHON,
        gates={"kernel": {"probe": "command", "gpu": True, "args": {"run": "true"}}},
    )
    with pytest.MonkeyPatch.context() as patch:
        hide_gpu(patch, tmp_path)
        ws.build(code=3)
    docker.give(f"{ws.tag}-candidate", host)
    monkeypatch.setenv("DOCKER_HOST", f"ssh://{reach_over_ssh(host, tmp_path, stack, monkeypatch)}")

    install("9 0 hopper")
    refused = ws.run("verify", "r1", "--promote", "--json", code=1).gates["capability"]
    assert refused["detail"] == "the image is for 12.1a, and the Stand-in is 9.0"
    assert host.tags(ws.name) == {"r1-candidate"}

    install("12 1 first")
    ws.run("verify", "r1", "--promote")
    assert "r1" in host.tags(ws.name)
    assert ws.build().gates["kernel"]["reused"]
    # Another GPU of that model is as good, and another model is not.
    for gpu, code, is_reused in (("12 1 second", 0, True), ("12 0 other", 1, False)):
        install(gpu)
        host("rmi", ws.tag)
        gates = ws.build(code=code).gates
        assert (gates["kernel"]["reused"], gates["identity"]["reused"]) == (is_reused, True)
