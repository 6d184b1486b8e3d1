"""What an image's recorded results mean. No engine answers, so they are in the store alone."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.core.files import write
from imgbuild.core.hashing import digest
from imgbuild.engine.client import Engine
from imgbuild.engine.image import LOCK_LABEL
from imgbuild.gating import scores
from imgbuild.gating.definition import define_gates
from imgbuild.gating.ledger import Ledger
from imgbuild.gating.messages import ProbeOutcome
from imgbuild.gating.payload import Payload
from imgbuild.gating.standing import Standing
from imgbuild.image.history import History
from imgbuild.image.journal import Journal
from imgbuild.image.receipt import Gpu, Result
from imgbuild.image.results import Measurement, Results
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store

KEY = "sk-0123456789"
OUTDATED = ["it has not passed the gate mine as it is now defined"]
FAILED = ["it failed the gate mine"]
GB10 = Gpu(name="GB10", uuid="1", capability="12.1", driver="580.1 (CUDA 13.0)")
BENCH = {"probe": "command", "args": {"run": "bench", "numbers": {"speed": r"\d+"}}}


def journal():
    made = Journal(Store(), Engine())
    made.unreachable["here"] = MissingResource("no engine")
    return made


@pytest.fixture
def image(ws):
    ws.write("gates/mine.py", "from gates.limits import LIMIT")
    ws.write("gates/limits.py", "LIMIT = 1")
    ws.write("models/eval.py", "print(1)")

    class Image:
        def __init__(self, identity="identity", release="r1"):
            self.identity, self.release = identity, release

        def define(self, keys=None, **gate):
            ws.release(self.release, gates={"mine": gate}, **keys or {})

        @property
        def recipe(self):
            return load(Workspace(ws.root), self.release)

        @property
        def gate(self):
            return define_gates(self.recipe, None, Payload.of(self.recipe.workspace))["mine"]

        def command(self):
            image = SimpleNamespace(identity=self.identity, labels={LOCK_LABEL: "lock"})
            gates = {"mine": self.gate}
            suite = SimpleNamespace(
                recipe=self.recipe, image=image, lock_sha256="lock", gates=gates
            )
            return Ledger(suite, journal())

        def note(self, state="pass", command=None, gpus=(), **numbers):
            command, gate = command or self.command(), self.gate
            outcome = ProbeOutcome("mine", state, "", scores=numbers)
            if state == "pass":
                baselines = command.baselines.numbers(gate, gpus, self.identity)
                state, _ = scores.judged(gate.settings, "", numbers, {}, baselines)
            result = Result(gate="mine", state=state, detail="", scores=numbers)
            return command.add(gate, result, gpus, outcome)

        def tag(self):
            history = journal().history(self.recipe.tag)
            journal().keep(history.adding(history.new_move("set", identity=self.identity)))

        def objections(self):
            standing = Standing.of_gates(self.recipe, {"mine": self.gate}, self.identity, journal())
            return list(standing.objections(is_current=True))

    made = Image()
    made.define()
    return made


@pytest.mark.parametrize(
    "file", ["gates/mine.py", "gates/limits.py", "gates/cases.json", "models/eval.py"]
)
def test_a_pass_ends_with_a_change_to_a_file_of_its_gate(ws, image, file):
    image.define(mounts={"/m": "models"}, args={"run": "python /m/eval.py"})
    image.note()
    ws.write("gates/other.py", "")
    ws.write("models/notes", "")
    assert image.objections() == []
    ws.write(file, "stricter")
    assert image.objections() == OUTDATED
    image.note()
    assert image.objections() == []


def test_a_machine_without_the_mounted_files_gives_the_same_answer(ws, image):
    image.define(mounts={"/m": "models"}, args={"run": "python /m/eval.py"})
    image.note()
    (ws.root / "models/eval.py").unlink()
    assert image.objections() == []


def test_a_launcher_is_part_of_a_gate_and_its_nodes_and_its_output_are_not(ws, image):
    def define(*nodes):
        start = "./launch up >launch.log"
        image.define(cluster={"nodes": [*nodes], "start": start, "stop": ":", "url": "http://a"})

    ws.write("launch", "one")
    ws.write("fleet.yaml", {"dev": ["c", "d"]})
    define("a", "b")
    image.note()
    ws.write("launch.log", "started")
    define("dev")
    assert image.objections() == []
    define("a")
    assert image.objections() == OUTDATED
    define("a", "b")
    ws.write("launch", "two")
    assert image.objections() == OUTDATED


@pytest.mark.parametrize(
    "command",
    ['"$PWD/bench/run.sh"', "$(pwd)/bench/run.sh", "{}/bench/run.sh", "cd bench && ./run.sh"],
)
def test_a_script_on_the_host_counts_however_it_is_named(ws, image, command):
    ws.write("bench/run.sh", "one")
    image.define(on_host=True, args={"evaluation": command.replace("{}", str(ws.root))})
    image.note()
    ws.write("bench/run.sh", "two")
    assert image.objections() == OUTDATED


def test_a_pass_ends_with_a_change_to_the_gates_environment(image):
    image.define(env={"LIMIT": "1"})
    image.note()
    image.define(env={"LIMIT": "1"}, timeout=5)
    assert image.objections() == []
    image.define(env={"LIMIT": "2"})
    assert image.objections() == OUTDATED


@pytest.mark.parametrize(
    ("probe", "kind"), [("built_imports", "import"), ("identity", "not-installed")]
)
def test_a_pass_ends_when_what_it_let_through_is_no_longer_accepted(image, probe, kind):
    image.define({"accept": {kind: ["app"]}}, probe=probe)
    image.note()
    assert image.objections() == []
    image.define(probe=probe)
    assert image.objections() == OUTDATED


def test_an_optional_gate_must_have_been_tried(image):
    image.define(optional=True)
    assert image.objections() == OUTDATED
    image.command().note_excused(image.gate, Result(gate="mine", state="not-run", detail=""))
    assert image.objections() == []
    image.define()
    assert image.objections() == OUTDATED


@pytest.mark.parametrize("at_first", ["pass", "fail"])
def test_a_run_that_began_before_a_failure_does_not_end_it(image, at_first):
    image.note(at_first)
    earlier_run = image.command()
    image.note("fail")
    image.note("pass", earlier_run)
    assert earlier_run.close() == {"mine"}
    assert image.objections() == FAILED
    image.note()
    assert image.objections() == []


def test_a_clock_that_is_ahead_cannot_hide_a_later_failure(image, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("imgbuild.image.record.time.time_ns", lambda: 4 * 10**18)
        image.note()
    image.note("fail")
    assert image.objections() == FAILED


def test_a_withdrawn_failure_leaves_the_verdict_before_it(image):
    for before, objections in (("pass", []), ("fail", FAILED)):
        image.note(before)
        for _ in range(3):
            command = image.command()
            shortage = Result(gate="mine", state="not-run", detail="", blocking=True)
            command.withdraw(image.note("fail", command), shortage)
        assert image.objections() == objections


def test_no_failure_is_lost_when_runs_record_at_the_same_time(image):
    runs = [(image.command(), replace(image.gate, name=f"gate-{n}")) for n in range(16)]

    def fail(command, gate):
        command.add(gate, Result(gate=gate.name, state="fail", detail=""), ())

    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(fail, *zip(*runs, strict=True)))
    assert len(image.command().failed_before()) == 16


@pytest.mark.parametrize(
    ("change", "is_reused"),
    [
        ({"uuid": "2"}, True),
        ({"name": "H100"}, False),
        ({"capability": "12.0"}, False),
        ({"driver": "590.1 (CUDA 13.0)"}, False),
        ({"driver": "580.1 (CUDA 13.2 through libcuda 595.1)"}, False),
    ],
)
def test_a_result_earns_a_tag_only_on_its_own_model_and_driver(image, change, is_reused):
    image.note(gpus=(GB10,))
    other = GB10.model_copy(update=change)
    assert bool(image.command().reusable(image.gate, (other,))) == is_reused
    assert not type(image)("another").command().reusable(image.gate, (GB10,))


def test_a_baseline_is_of_the_same_kernel_driver_whatever_its_cuda_library(image):
    old = type(image)("old", "r0")
    old.define(**BENCH)
    old.note(gpus=(GB10,), speed=100)
    old.tag()
    image.define(**BENCH, scores={"speed": {"baseline": "r0", "max_drop": 2}})

    def baseline(driver):
        gpus = (GB10.model_copy(update={"driver": driver}),)
        return image.command().baselines.numbers(image.gate, gpus, image.identity)

    assert baseline("580.1 (CUDA 13.2 through libcuda 595.1)") == {"speed": 100}
    with pytest.raises(CheckFailed, match=r"measured on GB10 with driver 580\.1 .* runs on .* 590"):
        baseline("590.1 (CUDA 13.1)")


def test_a_new_limit_judges_the_number_again_and_a_new_baseline_leaves_an_earned_tag(image):
    def baseline(identity, speed):
        old = type(image)(identity, "r0")
        old.define(**BENCH)
        old.note(speed=speed)
        old.tag()

    def limit(**keys):
        image.define(**BENCH, scores={"speed": {"baseline": "r0", **keys}})

    baseline("old", 100)
    limit(max_drop=2)
    image.note(speed=95)
    assert image.objections() == FAILED
    limit(max_drop=5)
    assert image.command().reusable(image.gate, ()).result.state == "pass"
    baseline("better", 200)
    assert image.objections() == []
    assert image.command().settled(image.gate, is_earned=False).result.state == "fail"


def test_the_serving_probes_at_least_is_a_limit_too(image):
    def define(at_least):
        args = {"command": "serve", "evaluation": "bench", "at_least": at_least}
        image.define(probe="serving", args=args)

    define(80)
    image.note(score=85)
    define(90)
    assert image.objections() == FAILED
    define(85)
    assert image.objections() == []


def test_repeated_runs_do_not_grow_the_record_or_move_its_own_baseline(image):
    image.define(**BENCH, scores={"speed": {"baseline": "r1", "max_drop": 5, "at_least": 1}})
    image.note(speed=100)
    image.tag()
    for speed in (99, 98, 97, 96, 95, 94, 96):
        assert image.note(speed=speed).has_failed == (speed < 95)
    assert len(journal().results(image.identity).measurements) == 3


def test_no_record_holds_a_key_and_a_public_one_no_output_or_name(image):
    image.define(probe="serving", args={"command": f"serve --api-key {KEY}"})
    method = image.gate.method
    image.define(probe="serving", args={"command": "serve --api-key sk-another-key"})
    assert image.gate.method == method

    result = Result(gate="mine", state="pass", detail="private", log="/home/private")
    gpus = (GB10.model_copy(update={"uuid": "private"}),)
    results = Results(subject="a").adding(Measurement(result=result, summary="private", gpus=gpus))
    history = History(subject="a:b")
    history = history.adding(history.new_move("sync", nodes=["private"], by="private"))
    for record in (results, history):
        assert "private" not in record.public().model_dump_json()
        assert record.public().joined(record) == record.joined(record.public()) == record


@st.composite
def measurements(draw):
    began = draw(st.integers(2, 12))
    result = Result(gate="mine", state=draw(st.sampled_from(["pass", "fail"])), detail="")
    method = draw(st.sampled_from("ab"))
    return Measurement(
        result=result, method=method, began=began, ended=began + draw(st.integers(0, 3))
    )


@given(st.lists(measurements(), max_size=12, unique_by=lambda one: one.key), st.randoms())
def test_copies_agree_in_whatever_order_they_are_joined(runs, chance):
    whole = Results(subject="a").adding(*runs)
    copies = [Results(subject="a").adding(run) for run in runs]
    while len(copies) > 1:
        chance.shuffle(copies)
        copies.append(copies.pop().joined(copies.pop()))
    assert copies[:1] == [whole] * bool(runs)
    assert {run.key for run in whole.latest()} == {
        run.key for run in runs if not any(other.began > run.ended for other in runs)
    }


def write_older(kind, key, value):
    path = Store().root / kind / f"{digest(key)[:40]}.json"
    write(path, json.dumps({"check": digest(value), "value": value}))


def test_an_older_verdict_counts_unless_the_gate_has_files_of_the_users(image):
    write_older("verdicts", "identity", {"mine": ["pass", {}]})
    assert image.objections() == OUTDATED
    write_older("verdicts", "identity", {"mine": ["pass", {"probe": "jit"}]})
    image.define(probe="jit")
    assert image.objections() == []
    assert not image.command().reusable(image.gate, ()), "its GPU is not known"


def test_an_older_failure_stands(image):
    write_older("verdicts", "identity", {"mine": ["fail", {"args": {"other": 1}}]})
    assert image.objections() == FAILED
    image.note()
    assert image.objections() == []


def test_an_older_verdict_that_holds_a_key_counts(image):
    gate = {"probe": "serving", "args": {"command": f"serve --api-key {KEY}"}}
    image.define(**gate)
    write_older("verdicts", "identity", {"mine": ["pass", gate]})
    assert image.objections() == []
    assert KEY not in next((Store().root / "results").iterdir()).read_text()
