import sys

import pytest

from gates import serving
from gates.lib import probe
from support.servers import daemon, free_port
from support.workspace import STAND_INS

CASES = {
    "good": ("good", {"log_has": "TRITON", "log_lacks": "Traceback"}, "pass", "glm: 1 of 1 right"),
    "reasons": ("reasons", {"answer_in_reasoning": True}, "pass", "right"),
    "wrong": ("wrong", {}, "fail", "got '398'"),
    "changes-its-mind": ("changes-its-mind", {}, "fail", "got '400'"),
    "collapses": ("collapses", {}, "fail", "collapses into"),
    "cut-off": ("cut-off", {}, "error", "the token limit cut off"),
    "crowded": ("crowded", {}, "fail", "with 4 requests at once"),
    "dies": ("dies", {}, "fail", "no kernel image"),
    "never-ready": ("never-ready", {"ready_within": 1}, "error", "did not answer in 1 s"),
    "lacks-a-line": ("good", {"log_has": "B12X"}, "fail", "no line that matches B12X"),
    "has-a-line": ("good", {"log_lacks": "TRITON"}, "fail", "log says: Using the TRITON"),
    "scores-well": (
        "good",
        {"evaluation": "echo $OPENAI_MODEL scores 88", "at_least": 80},
        "pass",
        "score 88",
    ),
    "scores-badly": (
        "good",
        {"evaluation": "echo score: 44.5", "at_least": 80},
        "fail",
        "score is 44.5, and at least 80",
    ),
    "scores-two-ways": (
        "good",
        {
            "evaluation": "echo score: 12; echo best score: 99",
            "score": r"score: (\d+)",
            "at_least": 80,
        },
        "error",
        "by an earlier match of its pattern, score is 12",
    ),
    "gives-no-score": (
        "good",
        {"evaluation": "echo 88; false", "at_least": 80},
        "error",
        "gave no score",
    ),
}


def test_the_serving_gate_tells_a_good_server_from_each_kind_of_bad_one(ws, verify):
    mounts = {"/models": str(STAND_INS)}
    gates = {
        name: {
            "probe": "serving",
            "mounts": mounts,
            "args": {"command": f"exec python3 /models/server.py {mood}", **more},
        }
        for name, (mood, more, _, _) in CASES.items()
    }
    results = verify(gates, code=1)
    for name, (_, _, state, detail) in CASES.items():
        assert (name, results[name]["state"]) == (name, state), results[name]
        assert detail in results[name]["detail"]
        assert "Using the TRITON backend" in ws.read(results[name]["log"])


@pytest.fixture
def check(stack, monkeypatch):
    """Runs the probe on this machine, and returns what it measured."""
    monkeypatch.setattr(probe, "scores", {})
    monkeypatch.setattr(probe, "ranges", {})

    def run(mood="good", limited=(), **args):
        port = free_port()
        server = STAND_INS / "server.py"
        stack.enter_context(daemon([sys.executable, server, mood, str(port)], port))
        url = f"http://127.0.0.1:{port}"
        image = probe.Image(arch=None, lock={}, excluded=[], server=url, limited=limited)
        serving.check(image, **args)
        return probe.scores

    return run


@pytest.mark.parametrize(
    ("mood", "message"),
    [
        ("never-answers", "got no content.*answer_in_reasoning"),
        ("never-closes", "got no content"),
        ("aborts", "with 'abort'"),
        ("nearly", "got '399.5'"),
    ],
)
def test_a_reply_that_only_mentions_the_answer_fails(check, mood, message):
    with pytest.raises(probe.Failed, match=message):
        check(mood)


@pytest.mark.parametrize("keys", [{"score": r"score: (\d+)"}, {"limited": ["score"]}])
def test_a_score_is_measured_beside_other_numbers(check, keys):
    evaluation = "echo 40 tok/s; echo score: 88"
    measured = check(evaluation=evaluation, numbers={"speed": r"([\d.]+) tok/s"}, **keys)
    assert measured == {"speed": 40, "score": 88}


def test_an_evaluation_has_a_key_for_openais_client_even_if_the_server_wants_none(
    check, monkeypatch
):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert check(evaluation='test "$OPENAI_API_KEY"; echo 1') == {"score": 1}


def test_a_score_that_can_be_read_in_two_ways_is_an_error(check):
    with pytest.raises(RuntimeError, match="the score could be"):
        check(evaluation="echo Final score: 12/100")
