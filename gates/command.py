"""A command of your own succeeds in the image, and its output matches `expect`."""

import re

from gates.lib.output import MAX_SEARCHED, MAX_TAIL, run_logged
from gates.lib.probe import Failed, Image, measure_in, shell


def check(image: Image, run: str, expect: str = "", numbers: dict[str, str] = {}) -> str:
    """`numbers` holds a pattern for each number to read from the output."""
    has_patterns = bool(expect or numbers)
    most = MAX_SEARCHED if has_patterns else MAX_TAIL
    status, output = run_logged(shell(run), most, with_errors=True)
    last = output.last_line()
    if status:
        raise Failed(f"the command exited with status {status}: {last}")
    if has_patterns:
        text = output.whole().strip()
        if not re.search(expect, text, re.MULTILINE):
            raise Failed(f"the command printed nothing that matches {expect!r}: {last}")
        measure_in(text, numbers)
    return last or "the command succeeded"
