"""Code warns, and doubts, only with the kinds that its two tables declare."""

import ast
import re

import pytest

from imgbuild.core.doubts import KINDS
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.progress import MESSAGE
from support.workspace import PROJECT

SOURCES = {path: path.read_text() for path in (PROJECT / "src").rglob("*.py")}
SOURCE = "\n".join(SOURCES.values())
SCRIPTS = "\n".join(
    path.read_text()
    for top in ("build", "fetch", "gates", "images")
    for path in (PROJECT / top).rglob("*.*")
    if path.is_file() and path.suffix != ".pyc"
)


def first_arguments(text, function):
    """The first argument of each call of a function or method, as it is written."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call):
            called, *arguments = map(ast.unparse, [node.func, *node.args])
            if called == "partial":
                called, *arguments = arguments
            if called.split(".")[-1] == function:
                yield arguments[0] if arguments else ""


def undeclared_warnings(text):
    declared = {f"Warn.{kind.name}" for kind in Warn}
    # `Warn[name]` looks a kind up in the table, and mypy holds a variable `kind` to its type.
    return [
        kind
        for kind in first_arguments(text, "warn")
        if kind not in {*declared, "kind"} and not kind.startswith("Warn[")
    ]


def test_code_warns_only_with_a_kind_of_the_table():
    warnings = {path.name: undeclared_warnings(text) for path, text in SOURCES.items()}
    assert {name: kinds for name, kinds in warnings.items() if kinds} == {}


@pytest.mark.parametrize(
    "code",
    [
        "found.warn(Warn.PROBABLY_FINE, subject, detail)",
        "events.warn('the image may be wrong')",
        "say = partial(events.warn)",
        "warnings.warn(message)",
    ],
)
def test_a_warning_outside_the_table_is_seen(code):
    assert undeclared_warnings(code)


def test_a_script_warns_only_with_a_kind_of_the_table():
    warnings = re.findall("imgbuild: warning.*", SCRIPTS)
    assert warnings and [line for line in warnings if not MESSAGE.match(line)] == []


def test_each_kind_of_warning_is_used():
    used = re.findall(r"(?:\bWarn\.|imgbuild: warning: )([A-Z_]+)\b", SOURCE + SCRIPTS)
    assert {kind.name for kind in Warn} - set(used) == set()


def test_a_doubt_has_a_kind_that_a_release_can_accept():
    """Stages and probes name their kinds in their advice."""
    kinds = re.findall(r"""(?:Doubt\(\s*"|'accept\.)([a-z-]+)""", SOURCE + SCRIPTS)
    assert kinds and set(kinds) - set(KINDS) == set()


def test_a_misspelt_kind_of_doubt_is_refused(ws):
    ws.release(accept={"unused-sources": ["app"]})
    assert "Did you mean 'unused-source'?" in ws.run("check", "r1", code=2).text
