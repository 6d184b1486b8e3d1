"""Values of `env`, `toolchain.env` and `build.env` that name other variables."""

import pytest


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
