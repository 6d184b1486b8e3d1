"""Has imgbuild run a gate's evaluation on the host, over the container's own input and output."""

import json
import os
import sys
import time
from pathlib import Path

from gates.lib.output import Output
from imgbuild.gating.messages import Evaluated, EvaluationRequest

CHANNEL = "IMGBUILD_CHANNEL"
"""Holds the file descriptor of the container's output."""
ANSWER = Path(__file__).parents[2] / "answer.json"
"""Where the runner puts a line that it gets on the container's input."""


def evaluate(request: EvaluationRequest) -> tuple[int, Output]:
    """Return the evaluation's exit status and output, and add all that it printed to the log."""
    ANSWER.unlink(missing_ok=True)
    os.write(int(os.environ[CHANNEL]), json.dumps(vars(request)).encode() + b"\n")
    while not ANSWER.exists():
        time.sleep(0.05)
    answer = Evaluated(**json.loads(ANSWER.read_bytes()))
    output = Output.of(answer.output.encode(), answer.left_out)
    sys.stdout.buffer.write(f"{answer.errors}{output.tail}".encode())
    if answer.status is None:
        raise TimeoutError("the evaluation had not ended at the gate's timeout")
    return answer.status, output
