"""A command of your own succeeds in the image, and its output matches `expect`."""

import re
import subprocess

from gates.lib.probe import Failed, Image, measure_in, shell


def check(image: Image, run: str, expect: str = "", numbers: dict[str, str] = {}) -> str:
    """`numbers` holds a pattern for each number to read from the output."""
    command = shell(run)
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    output = done.stdout.decode(errors="replace").strip()
    print(output)
    last = output.rpartition("\n")[2]
    if done.returncode:
        raise Failed(f"the command exited with status {done.returncode}: {last}")
    if not re.search(expect, output, re.MULTILINE):
        raise Failed(f"the command printed nothing that matches {expect!r}: {last}")
    measure_in(output, numbers)
    return last or "the command succeeded"
