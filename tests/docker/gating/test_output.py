"""However much a gate prints, little of it reaches the terminal, the reports or memory."""

import tracemalloc
from pathlib import Path

import pytest

from gates import command as command_probe
from gates.lib import output
from gates.lib.probe import Image
from imgbuild.cuda.arch import Arch
from imgbuild.gating.messages import MAX_DETAIL, MAX_OUTPUT

PROGRESS_BAR = r"yes 'loading 50% [#####     ]' | head -n 1760000 | tr '\n' '\r' || true"
ONE_LINE = "head -c 44000000 /dev/zero | tr '\\0' ."
IMAGE = Image(Arch.parse("12.1a"), {}, [])


def command(run, **args):
    return {"probe": "command", "args": {"run": run, **args}}


def test_44_mb_of_output_leave_short_results_and_bounded_logs(ws, verify, shared_image):
    ws.write("gates/raises.py", "def check(image):\n    raise OSError('50% done\\r' * 4_000_000)\n")
    ws.write("gates/returns.py", "def check(image):\n    return 'word ' * 9_000_000\n")
    gates = {
        "bar": command(f"echo ready; {PROGRESS_BAR}; printf 'loaded 100%%\\r'", expect="^ready$"),
        "dots": command(f"{ONE_LINE}; exit 7"),
        "raises": {},
        "returns": {},
    }
    ws.release(name=shared_image.defaults["name"], gates=gates)
    ran = ws.run("verify", "r1", "--junit", ws.root / "junit.xml", code=1)
    reports = [ws.read(name) for name in ("junit.xml", ".imgbuild/r1/receipt.json")]
    for text in (ran.out + ran.err, *reports):
        assert len(text) < 20_000 and "\r" not in text
        assert "loaded 100%" in text and "the command exited with status 7" in text
        assert "OSError: 50% done" in text and "more characters]" in text
    logs = {log.name.rpartition("-")[2]: log for log in ws.root.glob(".imgbuild/r1/logs/*")}
    assert all(log.stat().st_size < MAX_OUTPUT + MAX_DETAIL + 200 for log in logs.values())
    assert logs["bar.log"].read_bytes().endswith(b"]\rloaded 100%\r\npass: loaded 100%\n")


def test_a_command_with_no_pattern_takes_little_memory(monkeypatch):
    with Path("/dev/null").open("w") as nowhere:
        monkeypatch.setattr("sys.stdout", nowhere)
        tracemalloc.start()
        detail = command_probe.check(IMAGE, f"{PROGRESS_BAR}; echo done")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert detail == "done"
    assert peak < 8 * output.MAX_TAIL


def test_a_pattern_is_never_searched_in_a_part_of_the_output(monkeypatch):
    monkeypatch.setattr(command_probe, "MAX_SEARCHED", 100)
    with pytest.raises(RuntimeError, match="too much to search"):
        command_probe.check(IMAGE, "echo speed 1; seq 100; echo speed 9", numbers={"s": r"d (\d)"})
