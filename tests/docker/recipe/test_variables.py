"""Values of any `env` that name other variables."""

import pytest

from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace


def rendered(ws, tmp_path):
    ws.run("render", "r1", "-o", tmp_path / "out")
    return (tmp_path / "out/Dockerfile").read_text().splitlines()


def test_a_variable_that_the_release_sets_is_filled_in(ws, commands, tmp_path):
    commands(
        "true",
        env={"PATH": "$BIN:$PATH", "BIN": "${TOOLS}/bin", "TOOLS": "/opt/t"},
        toolchain={"env": {"KIT": "/kit", "CPATH": "$KIT/include"}},
        build={"env": {"FLAGS": "-I$CPATH -rpath=$ORIGIN $$A $(B)", "PREFIX": "$OUT/usr"}},
    )
    assert {
        'ENV PATH="/opt/t/bin:${PATH}"',
        'ENV CPATH="/kit/include"',
        r'ENV FLAGS="-I/kit/include -rpath=\$ORIGIN \$\$A \$(B)"',
        'ENV PREFIX="/out/usr"',
    } <= set(rendered(ws, tmp_path))


@pytest.mark.parametrize(
    "env",
    [
        {"A": "$OF_THE_BASE/lib"},
        {"A": "${B:-default}", "B": "1"},
        {"A": "$B", "B": "$A"},
        {"A": "$PATH", "PATH": "/mine:$PATH"},
    ],
    ids=str,
)
def test_any_other_variable_is_refused(ws, env):
    ws.release(env=env)
    assert "add 'env.A' to the list 'accept.literal-variable'" in ws.check(code=1).about("env")


def test_a_build_cannot_name_a_variable_that_only_the_image_has(ws, commands):
    commands("true", env={"TOOLS": "/opt/t"}, build={"env": {"A": "$TOOLS"}})
    assert "A names $TOOLS" in ws.check(code=1).about("env")


def test_an_accepted_value_stays_text(ws, tmp_path):
    ws.release(env={"PS1": "$USER at $B", "B": "1"}, accept={"literal-variable": ["env.PS1"]})
    assert r'ENV PS1="\$USER at \$B"' in rendered(ws, tmp_path)


def test_a_release_accepts_cases_besides_those_of_its_parent(ws):
    ws.release("r0", env={"A": "$B", "B": "1"}, accept={"literal-variable": ["env.A"]})
    child = {"extends": "versions/r0", "env": {"C": "$B"}}

    def values(*cases):
        ws.write("versions/r1.yaml", child | {"accept": {"literal-variable": list(cases)}})
        env = load(Workspace(ws.root), "r1").release.environment
        return env["A"], env["C"]

    assert values("env.C") == ("$B", "$B")
    assert values({"drop": "env.A"}, "env.C") == ("1", "$B")
    assert values() == ("1", "1")


def test_a_patch_script_gets_its_variables_filled_in(ws, repo):
    app = repo()
    ws.write("versions/fix.sh", 'echo "$FLAGS $TZ" | cat >README\n')
    env = {"FLAGS": "-I$KIT", "KIT": "/kit", "TZ": "${TZ}0"}
    ws.release(sources={"app": app.pin() | {"patches": [{"file": "fix.sh", "env": env}]}})
    assert ws.checkout()["README"] == "-I/kit UTC0\n"


def test_a_gate_or_a_patch_cannot_name_an_unknown_variable(ws, repo):
    ws.write("versions/fix.sh", 'echo "$A" >README\n')
    env = {"A": "$ELSEWHERE"}
    keys = {
        "sources": {"app": repo().pin() | {"patches": [{"file": "fix.sh", "env": env}]}},
        "gates": {"mine": {"probe": "command", "args": {"run": "true"}, "env": env}},
    }
    accept = {"unused-source": ["app"]}
    cases = ["gates.mine.env.A", "patches.fix.env.A"]
    ws.release(**keys, accept=accept)
    said = ws.check(code=1).about("env")
    assert all(f"add '{case}' to the list" in said for case in cases)
    ws.release(**keys, accept=accept | {"literal-variable": cases})
    assert ws.checkout()["README"] == "$ELSEWHERE\n"
    ws.check()


def test_a_gate_adds_to_the_images_variables(verify):
    env = {"PATH": "$KIT/bin:$PATH", "KIT": "/kit/$TORCH_CUDA_ARCH_LIST"}
    gates = verify({"path": {"probe": "command", "args": {"run": "echo $PATH"}, "env": env}})
    assert gates["path"]["detail"].startswith("/kit/12.1a/bin:/")
