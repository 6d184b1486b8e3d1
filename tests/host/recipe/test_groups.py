"""fleet.yaml, and the options that name nodes."""

import click
import pytest

from imgbuild.cli.main import imgbuild
from imgbuild.cli.nodes import with_groups
from imgbuild.recipe.workspace import Workspace


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prod: spark-1", "fleet.yaml:1: prod: expected a list of nodes"),
        ("prod: []", "expected a list of nodes"),
        ("dev: [a]\nprod:\n#  - spark-1", "fleet.yaml:2: prod: expected a list of nodes"),
        ("prod: [spark-1 spark-2]", "expected an ssh host"),
        ("prod: [-oProxyCommand=x]", "expected an ssh host"),
        ("prod: [{host: a}]", "expected an ssh host"),
        ("all: [prod]\nprod: [a]", "'prod' is a group"),
        ("r1: [a]", "has the name of a release"),
        ("r1-candidate: [a]", "has the name of a release"),
        ("my prod: [a]", "cannot be an image's tag"),
        ("prod: [a]\nprod: [b]", "given twice"),
    ],
)
def test_a_faulty_group_is_refused_by_check(ws, text, message):
    ws.release()
    ws.write("fleet.yaml", text)
    assert message in ws.check(code=2).about("fleet")


def test_an_unknown_group_is_named(ws):
    ws.release()
    ws.write("fleet.yaml", "\ufeffprod: [a]\r\n")
    assert "Did you mean 'prod'" in ws.run("promote", "r1", "prd", code=2).err


def parsed(ws, name, *words):
    command = imgbuild.get_command(click.Context(imgbuild), name)
    context = command.make_context(name, ["-C", str(ws.root), *words])
    return with_groups(command, Workspace(ws.root), context.params)


@pytest.mark.parametrize(
    ("command", "option", "parameter"),
    [
        ("sync", "--to", "names"),
        ("build", "--on", "on"),
        ("build", "--cluster", "cluster"),
        ("build", "--artifacts-to", "artifacts_to"),
        ("verify", "--cluster", "cluster"),
        ("status", "--on", "nodes"),
        ("rollback", "--skip", "skip"),
    ],
)
def test_every_option_takes_nodes_in_the_same_ways(ws, command, option, parameter):
    ws.release()
    ws.write("fleet.yaml", {"prod": ["a", "b"]})
    for words in (
        ["r1", option, "a", "b", "c"],
        ["r1", option, "a,b", "--json", option, "c"],
        ["r1", f"{option}=prod", "c", "a"],
        [option, "prod", "c", "r1"],
    ):
        values = parsed(ws, command, *words)
        assert values[parameter] == ("a", "b", "c") and "r1" in values.values(), words


def test_two_lists_of_nodes_stay_apart_and_a_node_is_not_taken_for_a_release(ws):
    values = parsed(ws, "build", "r1", "--on", "a", "b", "--cluster", "c", "d")
    assert (values["on"], values["cluster"]) == (("a", "b"), ("c", "d"))
    assert parsed(ws, "status", "--on", "a", "b")["nodes"] == ("a", "b")


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (None, "no gate of r1 has a 'cluster'"),
        ({"nodes": ["a"], "url": "http://10.0.0.1:8000"}, "Write {head} in its place"),
    ],
)
def test_a_cluster_option_that_cannot_be_honoured_is_refused_at_once(ws, cluster, message):
    gate = {"probe": "serving", "cluster": {"start": ":", "stop": ":", **(cluster or {})}}
    ws.release(gates={"glm": gate} if cluster else {})
    assert message in ws.run("build", "r1", "--cluster", "b", code=2).err
