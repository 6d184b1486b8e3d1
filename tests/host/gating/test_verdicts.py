"""Which recorded results let an image be sent."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from imgbuild.core.files import write
from imgbuild.core.hashing import digest
from imgbuild.gating.verdicts import Verdicts
from imgbuild.image.receipt import Result
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store
from support.workspace import PROJECT

KEY = "sk-0123456789"
OUTDATED = ["it has not passed the gate mine as it is now defined"]


@pytest.fixture
def image(ws):
    ws.release()
    ws.write("gates/mine.py", "from gates.limits import LIMIT")
    ws.write("gates/limits.py", "LIMIT = 1")
    ws.write("models/eval.py", "print(1)")

    class Image:
        @property
        def verdicts(self):
            return Verdicts.of(load(Workspace(ws.root), "r1"), Store(), "identity")

        def note(self, state, verdicts=None, **gates):
            results = [Result(gate=name, state=state, detail="") for name in gates]
            (verdicts or self.verdicts).note(results, gates)

        def objections(self, **gates):
            return list(self.verdicts.objections(gates, is_current=True))

    return Image()


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize(
    "file", ["gates/mine.py", "gates/limits.py", "gates/cases.json", "models/eval.py"]
)
def test_a_pass_ends_with_a_change_to_a_file_of_its_gate(ws, image, file, optional):
    gate = Gate(mounts={"/m": "models"}, args={"run": "python /m/eval.py"}, optional=optional)
    image.note("pass", mine=gate, jit=Gate())
    ws.write("gates/other.py", "")
    ws.write("models/notes", "")
    assert image.objections(mine=gate) == []
    ws.write(file, "stricter")
    assert image.objections(mine=gate, jit=Gate()) == OUTDATED
    image.note("pass", mine=gate)
    assert image.objections(mine=gate) == []


def test_a_pass_ends_with_a_change_to_the_gates_environment(image):
    image.note("pass", mine=Gate(env={"LIMIT": "1"}))
    assert image.objections(mine=Gate(env={"LIMIT": "1"}, timeout=5)) == []
    assert image.objections(mine=Gate(env={"LIMIT": "2"})) == OUTDATED


@pytest.mark.parametrize(
    ("probe", "kind"), [("built_imports", "import"), ("identity", "not-installed")]
)
def test_a_pass_ends_when_what_it_let_through_is_no_longer_accepted(ws, image, probe, kind):
    ws.release(accept={kind: ["app"]})
    image.note("pass", mine=Gate(probe=probe), jit=Gate())
    assert image.objections(mine=Gate(probe=probe)) == []
    ws.release()
    assert image.objections(mine=Gate(probe=probe), jit=Gate()) == OUTDATED


def test_an_optional_gate_must_have_been_tried(image):
    image.note("pass", jit=Gate())
    assert image.objections(mine=Gate(optional=True)) == OUTDATED
    image.note("not-run", mine=Gate(optional=True))
    assert image.objections(mine=Gate(optional=True)) == []
    assert image.objections(mine=Gate()) == OUTDATED


@pytest.mark.parametrize("state", ["pass", "not-run"])
@pytest.mark.parametrize("at_first", ["pass", "fail"])
def test_a_run_that_began_before_a_failure_does_not_end_it(image, at_first, state):
    gate = Gate(optional=True)
    image.note(at_first, jit=gate)
    earlier_run = image.verdicts
    image.note("fail", jit=gate)
    image.note(state, earlier_run, jit=gate)
    assert earlier_run.failed_meanwhile() == {"jit"}
    assert image.objections(jit=gate) == ["it failed the gate jit"]
    image.note("pass", jit=gate)
    assert image.objections(jit=gate) == []


def test_no_failure_is_lost_when_runs_record_at_the_same_time(image):
    runs = {f"gate-{number}": image.verdicts for number in range(16)}
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(lambda name: image.note("fail", runs[name], **{name: Gate()}), runs))
    assert image.verdicts.failed() == runs.keys()


def write_older_record(verdicts):
    path = Store().root / "verdicts" / f"{digest('identity')[:40]}.json"
    write(path, json.dumps({"check": digest(verdicts), "value": verdicts}))


def test_an_older_record_counts_unless_the_gate_has_files_of_the_users(image):
    write_older_record({"jit": ["pass", {}], "mine": ["pass", {}]})
    gates = {"jit": Gate(gpu=True), "matmul": Gate(optional=True), "mine": Gate()}
    assert image.objections(**gates) == OUTDATED


def test_a_copy_of_a_released_probe_does_not_outdate_that_releases_verdict(ws, image):
    show = ["git", "show", "339ad9782ed1220db9e3f0463bf7f6f43fe28059:gates/command.py"]
    released = subprocess.check_output(show, cwd=PROJECT)
    write_older_record({"mine": ["pass", {"probe": "command"}]})
    ws.write("gates/command.py", released)
    assert image.objections(mine=Gate(probe="command")) == []
    ws.write("gates/command.py", released + b"STRICTER = True\n")
    assert image.objections(mine=Gate(probe="command")) == OUTDATED


def test_a_verdict_holds_no_key_and_an_earlier_one_that_does_still_counts(image):
    gate = Gate(args={"command": f"serve --api-key {KEY}"})
    image.note("pass", serving=gate)
    assert KEY not in str(next((Store().root / "verdicts").iterdir()).read_text())
    assert image.objections(serving=gate) == []
    write_older_record({"serving": ["pass", {"args": gate.args}]})
    assert image.objections(serving=gate) == []
