from pathlib import Path

CASES = {
    "good": ("good", {"log_has": "TRITON", "log_lacks": "Traceback"}, "pass", "glm: 1 of 1 right"),
    "reasons": ("reasons", {}, "pass", "right"),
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
        "scored 88",
    ),
    "scores-badly": (
        "good",
        {"evaluation": "echo score: 44.5", "at_least": 80},
        "fail",
        "scored 44.5, and 80",
    ),
    "gives-no-score": (
        "good",
        {"evaluation": "echo 88; false", "at_least": 80},
        "error",
        "gave no score",
    ),
}


def test_the_serving_gate_tells_a_good_server_from_each_kind_of_bad_one(ws, verify):
    mounts = {"/models": str(Path(__file__).parent)}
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
