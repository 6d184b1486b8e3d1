"""Every YAML example of the manual, read as imgbuild reads a user's file.

An example's keys say what it is. A part of a release is laid over the least that makes it whole.
A value in angle brackets, or DIGEST, stands for a hash.
"""

import hashlib
import re
import subprocess
import textwrap
from contextlib import suppress

import pytest
import yaml

from imgbuild.core.errors import BadInput
from imgbuild.core.findings import Findings
from imgbuild.inputs.checks.unused import check_unused
from imgbuild.recipe import document, probes
from imgbuild.recipe.groups import read_groups
from imgbuild.recipe.load import load
from imgbuild.recipe.model import validate
from imgbuild.recipe.patch import EditList
from imgbuild.recipe.release import Release
from imgbuild.recipe.source import Source
from imgbuild.recipe.workspace import Workspace
from support.selection import require
from support.workspace import PROJECT

FENCE = re.compile(r"^( *)(```+|~~~+) *(\w*).*\n((?:.*\n)*?)\1\2", re.MULTILINE)
PIN = {"url": "http://127.0.0.1:1/app", "ref": "main"}


def is_yaml(language, text):
    with suppress(yaml.YAMLError):
        if not language:
            return isinstance(yaml.safe_load(text), dict)
    return language.lower() in ("yaml", "yml")


def examples():
    for page in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]:
        text = page.read_text()
        for block in FENCE.finditer(text):
            if is_yaml(block[3], block[4]):
                line = text.count("\n", 0, block.start()) + 1
                yield pytest.param(textwrap.dedent(block[4]), id=f"{page.name}:{line}")


def read_example(ws, text):
    text = re.sub(r"\b(commit|tree): <[^>]*>", rf"\1: {hashlib.sha1().hexdigest()}", text)
    text = re.sub(r"(?<=[ :=])(<[A-Za-z][^>\n]*>|DIGEST\b)", hashlib.sha256().hexdigest(), text)
    root = document.parse(text, "example.yaml")
    keys = root.fields.keys()
    builder = re.match(r"# *build/([\w-]+)\.yaml", text)
    if "on" in keys:
        require("actionlint")
        subprocess.run(["actionlint", ws.write("workflow.yml", text)], check=True)
    elif text.startswith("# fleet.yaml"):
        ws.write("fleet.yaml", text)
        assert read_groups(Workspace(ws.root)).keys() == keys
    elif "edits" in keys:
        validate(EditList, root)
    elif builder:
        ws.write(f"build/{builder[1]}.yaml", text)
        read_part(ws, f"sources: {{app: {{build: {builder[1]}}}}}")
    elif "extends" in keys or {"name", "base"} <= keys:
        read_release(ws, text)
    elif keys & Release.model_fields.keys():
        read_part(ws, text)
    elif keys & Source.model_fields.keys():
        read_part(ws, f"sources:\n  app:\n{textwrap.indent(text, '    ')}")
    else:
        read_part(ws, f"sources:\n  app:\n    build:\n{textwrap.indent(text, '      ')}")


def read_part(ws, text):
    given = document.parse(text, "example.yaml").plain().get("sources", {"app": {}})
    own = (name for name, source in given.items() if "from" not in source)
    sources = {name: PIN | {"build": "wheel"} for name in own}
    ws.release("parent", sources=sources, python={"version": "3.12"})
    read_release(ws, f"extends: versions/parent\n{text}")


def read_release(ws, text):
    ws.write("versions/example.yaml", text)
    recipe = load(Workspace(ws.root), "example")
    for name, gate in recipe.gates.items():
        probes.arguments(recipe, name, gate)
    found = Findings()
    check_unused(recipe, found)
    if faults := [finding.detail for finding in found.all() if finding.level != "ok"]:
        raise BadInput("\n".join(faults))


@pytest.mark.parametrize("text", list(examples()))
def test_an_example_loads(ws, text):
    read_example(ws, text)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("name: a\nbase: b\nsorces: {}", "unknown key 'sorces'"),
        ("extends: images/absent", "no 'images/absent' to extend"),
        ("merge: [{rp: 1}]", "unknown key 'rp'"),
        ("gates: {imports: {args: {moduls: [a]}}}", "takes no 'moduls'"),
        ("edits: [{file: a, find: b}]", "give either"),
        ("# build/mine.yaml\ntemplat: a", "unknown key 'templat'"),
        ("of: no kind", "unknown key 'of'"),
    ],
)
def test_a_wrong_example_would_be_noticed(ws, text, fault):
    with pytest.raises(BadInput, match=fault):
        read_example(ws, text)


def test_no_example_is_overlooked():
    pages = [PROJECT / "README.md", *PROJECT.glob("docs/**/*.md")]
    marked = sum(page.read_text().count("```yaml") for page in pages)
    assert len(list(examples())) >= marked > 0
