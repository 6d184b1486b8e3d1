"""Numbers from probes, their limits, and what a gate's container may have of the host."""

from pathlib import Path

import pytest

from support import engines

PROBES = {
    "mapping": 'return {"score": 90, "tokens_per_s": 41.5}',
    "bare": "return 90",
    "nan": 'return {"score": float("nan")}',
    "text": 'return "fine"',
    "fails": 'measure("score", 3); assert False',
}


def test_each_limit_is_applied_to_each_kind_of_answer(ws, docker):
    for name, body in PROBES.items():
        ws.write(
            f"gates/{name}.py",
            f"from gates.lib.probe import measure\ndef check(image):\n    {body}\n",
        )
    timed = {
        "probe": "command",
        "args": {"run": "echo took 9 s; echo took $T s", "numbers": {"s": r"took (\S+)"}},
    }
    ws.release("r0", env={"T": 10}, gates={"a": timed})
    ws.build(release="r0")
    cases = {
        "in": ({"probe": "mapping", "scores": {"score": {"at_least": 90}}}, "pass"),
        "low": ({"probe": "mapping", "scores": {"tokens_per_s": {"at_least": 42}}}, "fail"),
        "high": ({"probe": "bare", "scores": {"score": {"at_most": 89}}}, "fail"),
        "status": ({"probe": "bare"}, "error"),
        "nan": ({"scores": {"score": {"at_most": 1}}}, "error"),
        "text": ({"scores": {"score": {"at_least": 0}}}, "fail"),
        "fails": ({}, "fail"),
        "slower": (timed | {"scores": {"s": {"baseline": "r0", "max_rise": "5%"}}}, "fail"),
        "allowed": (timed | {"scores": {"s": {"baseline": "r0", "max_rise": "10%"}}}, "pass"),
        "two-ways": (timed | {"scores": {"s": {"at_least": 10}}}, "error"),
        "unknown": (timed | {"scores": {"s": {"baseline": "r00", "max_rise": 1}}}, "error"),
    }
    ws.release(env={"T": 11}, gates={n: gate for n, (gate, _) in cases.items()})
    built = ws.build(code=1)
    assert {name: built.gates[name]["state"] for name in cases} == {
        n: s for n, (_, s) in cases.items()
    }
    assert built.gates["fails"]["scores"] == {"score": 3}
    assert "the gate unknown cannot pass yet" in built.err


def test_a_release_is_its_own_baseline_and_only_a_first_pass_sets_it(ws, docker):
    ws.defaults["base"] = engines.PYTHON_BASE
    args = {"run": "cat /machine/*", "numbers": {"speed": r"\d+"}}

    def run(command, speed, code, **limit):
        ws.write("machine/speed", str(speed))
        scores = {"speed": {"baseline": "r1", "max_drop": "5%", **limit}}
        gate = {"args": args, "mounts": {"/machine": "machine"}, "scores": scores}
        ws.release(gates={"command": gate})
        return ws.run(command, "r1", "--json", code=code).gates["command"]["detail"]

    assert "Give the number 'at_least' too" in run("build", 100, 1)
    assert "speed 100 (r1: not measured before)" in run("build", 100, 0, at_least=5)
    run("verify", 96, 0)
    for speed in (10, 92):
        assert "5% below the 100 of r1" in run("verify", speed, 1)

    args["run"] += " # Another definition."
    run("verify", 10, 1, at_least=50)
    assert "not measured before" in run("verify", 60, 0)


def test_a_gate_can_have_the_hosts_resources(ws, docker):
    run = "readlink /proc/self/ns/ipc"
    gates = {
        "plain": {"probe": "command", "args": {"run": run}},
        "host": {
            "probe": "command",
            "ipc": "host",
            "devices": ["/dev/kmsg"],
            "args": {"run": f"test -c /dev/kmsg; {run}"},
        },
    }
    ws.release(gates=gates)
    results = ws.build().gates
    assert (
        results["host"]["detail"]
        == str(Path("/proc/self/ns/ipc").readlink())
        != results["plain"]["detail"]
    )


def serving(**args):
    return {"probe": "serving", "args": {"command": "serve", **args}}


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"scores": {"score": {"baseline": "r0"}}}, "'baseline' goes together with"),
        ({"scores": {"score": {}}}, "give 'at_least'"),
        ({"scores": {"score": {"baseline": "r0", "max_drop": -2}}}, "is not a margin"),
        ({"probe": "serving"}, "needs 'args.command'"),
        (serving(score="(.*)"), "'args.score' needs 'args.evaluation'"),
        (serving() | {"scores": {"score": {"at_least": 1}}}, "'scores' needs 'args.evaluation'"),
        (serving(evaluation=":") | {"scores": {"speed": {"at_least": 1}}}, "and no pattern"),
        (serving(evaluation=":") | {"on_host": True}, "network: host"),
        (serving() | {"on_host": True, "network": "host"}, "'on_host' needs 'args.evaluation'"),
        ({"on_host": True}, "only the evaluation of the probe 'serving'"),
        (serving(evaluation=":", at_least="high"), "must be of the type float"),
        (serving(answers={}), "cannot be empty"),
        ({"env": {"PYTHONOPTIMIZE": "1"}}, "would turn off every assert"),
    ],
)
def test_a_gate_that_cannot_work_is_refused_by_check(ws, gate, message):
    ws.release(gates={"jit": gate})
    assert message in ws.check(code=2).out
