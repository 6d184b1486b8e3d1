"""`init --from` on a versions.env that names package indexes."""

import pytest

from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from support.index import Index

TORCH, MIRROR = "https://torch.test/whl/cu130", "https://mirror.test/simple"
ONE, TWO, PUBLIC = "https://one.test/simple", "https://two.test/simple", "https://pypi.test/simple"


def convert(ws, **variables):
    lines = "".join(f'{name}="{value}"\n' for name, value in variables.items())
    return ws.run("init", "--from", ws.write("versions.env", f"TORCH_VERSION=2.0\n{lines}"))


def urls(ws):
    return [index.url for index in load(Workspace(ws.root), "r1").release.python.indexes]


@pytest.mark.parametrize(
    ("main", "extra", "torch", "expected"),
    [
        (MIRROR, f"{ONE}  {TWO}", TORCH, [TORCH, ONE, TWO, MIRROR]),
        (TORCH, MIRROR, "", [TORCH, MIRROR]),
        (ONE, f"{PUBLIC} {TWO}", "", [TWO, ONE, PUBLIC]),
        (MIRROR, f"{ONE} {TORCH}/ {ONE}", TORCH, [TORCH, ONE, MIRROR]),
        (MIRROR, ONE, f"{MIRROR}/", [ONE, MIRROR]),
    ],
)
def test_each_index_is_written_once_with_the_narrowest_first(ws, main, extra, torch, expected):
    convert(ws, PIP_INDEX_URL=main, PIP_EXTRA_INDEX_URL=extra, TORCH_INDEX_URL=torch)
    assert urls(ws) == expected


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("", "it is empty"),
        ("cu130", "expected http"),
        ("https://", "expected http"),
        (f"{ONE},{TWO}", "expected http"),
        (f"{ONE} --pre", "expected http"),
        ("https://me:hunter/2@one.test/simple", "expected http"),
        ("https://me:12/hunter@one.test/simple", "expected http"),
        ("https://hunter 2@one.test/simple", "expected http"),
        ("https://me:$TOKEN@one.test/simple", "its value needs a shell"),
    ],
)
def test_a_value_that_is_no_index_is_listed_and_not_quoted(ws, value, reason):
    output = convert(ws, TORCH_INDEX_URL=value).text
    assert f"TORCH_INDEX_URL: {reason}" in output and "hunter" not in output
    assert urls(ws) == []


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@one.test/simple",
        "https://hunter2@one.test/simple",
        "https://me@team:hunter2@one.test/simple",
        "https://one.test/simple/?k=hunter2",
    ],
)
def test_a_password_or_token_is_not_written(ws, url):
    output = convert(ws, PIP_EXTRA_INDEX_URL=f"{url} {TWO}").text
    assert "PIP_EXTRA_INDEX_URL: its password" in output.partition("Not carried over")[2]
    assert "hunter2" not in output + ws.read("versions/r1.yaml")
    assert urls(ws) == [ONE, TWO]


def test_an_index_of_another_language_is_not_taken(ws):
    assert "CARGO_INDEX_URL: no key" in convert(ws, CARGO_INDEX_URL=ONE).out
    assert urls(ws) == []


def test_the_indexes_of_the_extended_image_stay(ws):
    python = {"version": "3.11", "indexes": [{"url": ONE}]}
    ws.write("images/tool/image.yaml", ws.defaults | {"sources": {"tool": {}}, "python": python})
    convert(ws, TOOL_REPO="http://127.0.0.1:1/tool", TOOL_PIN="v1", PIP_INDEX_URL=MIRROR)
    assert urls(ws) == [ONE, MIRROR]


def test_the_converted_release_locks_each_package_from_its_index(ws, index, stack, repo):
    special, mirror = Index(stack), Index(stack)
    special.wheel("torch", "2.0+cu130", requires=["dep"], uploaded=None)
    mirror.wheel("torch", "2.0", uploaded="2020-01-01")
    mirror.wheel("dep", "1.0", uploaded="2020-01-01")
    mirror.wheel("dep", "2.0", uploaded="2999-01-01")
    # An image with no apt packages, so that locking needs no engine.
    image = {"sources": {"tool": {}}, "python": {"version": "3.11"}}
    ws.write("images/tool/image.yaml", ws.defaults | image)
    tool = {"TOOL_REPO": repo("tool").url, "TOOL_REF": "main"}
    convert(ws, PIP_INDEX_URL=mirror.url, TORCH_INDEX_URL=special.url, **tool)
    ws.run("lock", "r1")
    packages = ws.lock()["python"]["packages"]
    assert (packages["torch"]["version"], packages["dep"]["version"]) == ("2.0+cu130", "1.0")
