"""Each release, gate and score in the manual is built to a tag, with stand-ins."""

import re

import pytest
import yaml

from support.manual import DOCS, PAGES, examples
from support.workspace import PROJECT

SCORES = DOCS / "guides/scores.md"
WITH_OWN_TEST = (DOCS / "tutorial.md", SCORES)
START = {"extends": "images/vllm", "sources": {"vllm": {"ref": "v0.36.0"}}}


def is_release(example):
    file = example.file or "versions/r1.yaml"
    return example.language == "yaml" and re.fullmatch(r"versions/\w+\.yaml", file)


def build(reader, example):
    """Build an example, and return its gates. One that names no file is a part of r1."""
    ws, release = reader.ws, re.sub(r".*/|\.yaml", "", example.file or "r1")
    text = re.sub(r"^name: .*", f"name: {ws.name}", reader.localised(example.text), flags=re.M)
    ws.write("versions/start.yaml", START)
    parent = "" if example.file else "extends: versions/start\n"
    ws.write(f"versions/{release}.yaml", parent + text)

    built = ws.build(release=release)
    assert f"{ws.name}:{release}" in built.json["tags"]
    assert [one for one in built.findings if one["level"] != "ok"] == []
    assert {gate["state"] for gate in built.gates.values()} == {"pass"}
    assert built.gates.keys() >= yaml.safe_load(text).get("gates", {}).keys()
    return built.gates


def follow(reader, page):
    """Write a page's files, build its releases, and return the gates of each."""
    reader.write_own_files()
    for example in examples(page):
        if example.file and not is_release(example):
            reader.write(example)
    return [build(reader, example) for example in examples(page) if is_release(example)]


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in [PROJECT / "README.md", *PAGES]
        if page not in WITH_OWN_TEST and any(map(is_release, examples(page)))
    ],
    ids=lambda page: page.stem,
)
def test_the_examples_of_a_page_are_tagged(reader, docker, base, page):
    reader.replace_the_built_in_image(docker.base)
    if "vllm/vllm-openai" in page.read_text():
        base(reader.wheel)
        reader.fork.git("tag", "v0.36.0", "main")
        reader.replacements["vllm/vllm-openai:v0.36.0"] = reader.ws.defaults["base"]
    assert follow(reader, page)


def test_the_examples_of_scores_measure_and_can_fail(ws, reader, spark):
    ws.write("fleet.yaml", {"prod": ["spark-2", "spark-3"]})
    measured = [
        gates.get("serving", gates.get("glm"))["scores"] for gates in follow(reader, SCORES)
    ]
    assert measured == [{"score": 100}, {"score": 88, "speed": 41.5}, *[{"score": 100}] * 2]

    [with_baseline] = (example for example in examples(SCORES) if "baseline" in example.text)
    build(reader, with_baseline)
    for worse, code in (({"SCORE": 86, "SPEED": 40}, 0), ({"SCORE": 85}, 1), ({"SPEED": 39}, 1)):
        ws.write("versions/r2.yaml", {"extends": "versions/r1", "env": worse})
        assert ws.build(release="r2", code=code).gates["serving"]["state"] == ("pass", "fail")[code]
