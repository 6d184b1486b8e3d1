"""Seeded sequences of edits. After each, no cache or key may stand for an earlier state."""

import re
import shutil

import pytest

from support.edits import Editor
from support.marks import repetition


@pytest.mark.parametrize("seed", [1, repetition(2)])
def test_the_build_key_changes_exactly_when_the_rendered_context_does(ws, repo, index, seed):
    editor = Editor(ws, repo, seed)
    out = ws.root.parent / "rendered"

    def rendered():
        shutil.rmtree(out, ignore_errors=True)
        ws.run("render", "r1", "-o", out)
        dockerfile, key = re.split(r"LABEL imgbuild.key=", (out / "Dockerfile").read_text())
        paths = (p for p in sorted(out.rglob("*")) if p.is_file() and p.name != "Dockerfile")
        return key, (dockerfile, *((str(path), path.read_bytes()) for path in paths))

    seen = [rendered(), rendered(), *(rendered() for _ in editor.rounds(1))]
    keys = {key for key, _ in seen}
    contexts = {context for _, context in seen}
    assert len(keys) == len(contexts) == len(set(seen))
    assert len(seen) - 3 <= len(keys) < len(seen)


@pytest.mark.parametrize("seed", [1])
def test_an_incremental_build_equals_a_clean_one_after_any_edits(ws, docker, repo, index, seed):
    editor = Editor(ws, repo, seed)
    identities = [ws.build().json["identity"]]
    for edits in editor.rounds(3):
        result = ws.run("reproduce", "r1", "--json", code=None).json
        assert result["ok"], (edits, result)
        identities.append(result["second"])
    assert len(set(identities)) == len(identities)
