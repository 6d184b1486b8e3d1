"""Independent gates run side by side, and all others keep their order."""

from imgbuild.gating.plan import into_batches
from imgbuild.gating.suite import NamedGate
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.workspace import Workspace


def containers(ws, **gates):
    options = {name: (str(gate.gpu), gate.network) for name, gate in gates.items()}
    named = [NamedGate(name, gate, False, "", {}, "") for name, gate in gates.items()]
    batches = into_batches(Workspace(ws.root), named, options)
    return {tuple(gate.name for gate in batch.gates): batch.side_by_side for batch in batches}


def test_a_built_in_probe_leaves_the_order_unless_a_command_comes_before_it(ws):
    assert containers(
        ws,
        identity=Gate(),
        imports=Gate(),
        jit=Gate(),
        on_gpu=Gate(probe="jit", gpu=True),
        command=Gate(),
        afterwards=Gate(probe="identity"),
    ) == {
        ("identity", "jit"): True,
        ("imports", "command", "afterwards"): False,
        ("on_gpu",): False,
    }


def test_a_users_probe_with_a_built_in_name_keeps_its_place(ws):
    ws.write("gates/arch.py", "def check(image):\n    return 'mine'\n")
    batches = containers(ws, identity=Gate(), arch=Gate(), symbols=Gate())
    assert batches == {("identity",): True, ("arch", "symbols"): False}


def test_gates_on_the_host_wait_for_those_that_share_a_container(verify):
    def command(run, **keys):
        return {"probe": "command", "args": {"run": run}, **keys}

    gates = verify(
        {
            "networked": command("date +%s%N", network="host"),
            "prepares": command("sleep 0.5; touch /tmp/ready"),
            "uses": command("test -e /tmp/ready; date +%s%N"),
        }
    )
    assert int(gates["uses"]["detail"]) < int(gates["networked"]["detail"])
