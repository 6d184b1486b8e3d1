"""Which recorded results let an image be sent."""

import json

import pytest

from imgbuild.core.files import write
from imgbuild.core.hashing import digest
from imgbuild.gating.verdicts import Verdicts
from imgbuild.image.receipt import Receipt, Result
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store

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

        def note(self, state, **gates):
            results = [Result(gate=name, state=state, detail="") for name in gates]
            receipt = Receipt(release="r1", identity="identity", gpu=None, gates=results)
            self.verdicts.note(receipt, gates)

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


def write_older_record(verdicts):
    path = Store().root / "verdicts" / f"{digest('identity')[:40]}.json"
    write(path, json.dumps({"check": digest(verdicts), "value": verdicts}))


def test_an_older_record_counts_unless_the_gate_has_files_of_the_users(image):
    write_older_record({"jit": ["pass", {}], "mine": ["pass", {}]})
    gates = {"jit": Gate(gpu=True), "matmul": Gate(optional=True), "mine": Gate()}
    assert image.objections(**gates) == OUTDATED


def test_a_verdict_holds_no_key_and_an_earlier_one_that_does_still_counts(image):
    gate = Gate(args={"command": f"serve --api-key {KEY}"})
    image.note("pass", serving=gate)
    assert KEY not in str(next((Store().root / "verdicts").iterdir()).read_text())
    assert image.objections(serving=gate) == []
    write_older_record({"serving": ["pass", {"args": gate.args}]})
    assert image.objections(serving=gate) == []
