import io
import json
import uuid
from base64 import b64encode

import pytest

from imgbuild.core import events
from imgbuild.engine.progress import Observer, Progress
from support import kernels

HEAVY = """
__global__ void heavy(float* x) {
#pragma unroll
  for (int i = 0; i < 300; i++) x[i] = sinf(x[i]);
}
"""


def test_the_profile_describes_each_unit(ws, docker, repo):
    salt = uuid.uuid4().hex
    source = repo(
        "kernels", {"light.cu": kernels.kernel(1, salt), "heavy.cu": f"// {salt}\n{HEAVY}"}
    )

    def build(*more):
        run = ["nvcc -arch=sm_121a -c light.cu", "nvcc -arch=sm_80 -c heavy.cu", *more]
        ws.release(sources={"kernels": source.pin() | {"build": {"with": "commands", "run": run}}})
        return ws.build().err, kernels.units(ws)

    said, units = build()
    assert "kernels: 2 units compiled in" in said
    assert "1 unit with no machine code for 12.1a: heavy.cu (compute_80 sm_80)" in said
    assert [*units] == ["heavy.cu", "light.cu"]
    assert "sm_121a" in units["light.cu"]["targets"]
    assert all(unit["peak_memory"] > 20 << 20 and not unit["cached"] for unit in units.values())

    said, units = build("true")
    assert "no machine code" not in said
    assert [unit["cached"] for unit in units.values()] == [True, True]


@pytest.mark.parametrize(("known", "left"), [(None, "30 minutes"), (0.8, "3 minutes")])
def test_progress_estimates_the_time_left(monkeypatch, known, left):
    """By the units' recorded times if there are any, and else by the build tool's count."""
    monkeypatch.setattr("imgbuild.engine.progress.Step.seconds", 600)
    monkeypatch.setattr(Observer, "fraction_done", lambda *_: known)
    status = {
        "vertexes": [{"digest": "1", "name": "[app.native 1/1] RUN make"}],
        "logs": [{"vertex": "1", "data": b64encode(b"[20/80] Building\n").decode()}],
    }
    seen = []
    with events.listening(seen.append):
        list(Progress(io.StringIO(), ()).follow([json.dumps(status).encode() + b"\n"]))
    assert seen[-1].detail == f"20/80, about {left} left"
