"""What a release says has an effect, or the user is told that it has none."""

import pytest

from imgbuild.core.findings import Findings, settle
from imgbuild.inputs.checks.unused import check_unused
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from support import projects

PARENT = """
    name: localhost/x
    base: localhost/base
    env: {GREETING: hello}
    sources:
      app: {url: "x:a", ref: main, merge: [{pr: 1}], cmake: {}}
      lmcache: {url: "x:b", ref: main}
    gates: {imports: {}}
    accept: {unused-source: [app]}
"""
COMMANDS = "with: commands, run: [make]"


def findings(ws, name="r1"):
    found = Findings()
    recipe = load(Workspace(ws.root), name)
    check_unused(recipe, found)
    settled = settle(found.all(), recipe.release.accept)
    return [f"{f.level}: {f.detail} {f.advice}" for f in settled if f.level != "ok"]


def child(ws, text):
    ws.write("versions/r0.yaml", PARENT)
    ws.write("versions/r1.yaml", f"extends: versions/r0\n{text}\n")


def app(keys):
    return f"sources: {{app: {{{keys}}}}}"


@pytest.mark.parametrize(
    ("text", "level", "message"),
    [
        ("sources: {lmcahce: null}", "error", "Did you mean 'lmcache'?"),
        ("gates: {units: }", "error", "'units' has no value"),
        ("toolchain: {env: {TORCH_CUDA_ARCH_LIST: 9.0}}", "error", "12.1a, not 9.0"),
        (app("merge: [{pr: 2, ref: fix}]"), "error", "#2 would be left out"),
        (app(f"build: {{{COMMANDS}, requirements: [r.txt]}}"), "error", "not read 'requirements'"),
        (app(f"build: {{{COMMANDS}}}, deps: {{a: {{env: D}}, b: {{env: D}}}}"), "error", "both a"),
        ("gates: {import: null}", "warning", "Did you mean 'imports'?"),
        ("env: {FROM_THE_BASE: null}", "error", "this null removes nothing"),
        ("cuda_arc: null", "error", "this null removes nothing"),
        ("env: {FLAGS: a,b}", "error", "'b' has no value"),
        (app("ref: "), "error", "'ref' has no value"),
        ("env: {TORCH_CUDA_ARCH_LIST: 9.0}", "error", "its JIT for 9.0"),
        ("env: {MAX_JOBS: 4}\njobs: {runtime: 2}", "warning", "overrides 'jobs.runtime'"),
        ("env: {PATH: /bin}\npython: {version: 3.11}", "error", "is missing /opt/venv/bin"),
        ("apt: {suites: [bookworm]}", "error", "no effect without 'apt.snapshot'"),
        ("jit: {inputs: [app]}", "warning", "no effect without 'jit.caches'"),
        (app("patches: [{file: a.sh, strip: 1}]"), "warning", "'strip' has no effect"),
        (app("patches: [{file: a.diff, env: {A: 1}}]"), "warning", "'env' has no effect"),
        (app("patches: [a/fix.diff, b/fix.yaml]"), "warning", "both called 'fix'"),
        (app("deps: {a: {skip: true, patches: [a.diff]}}"), "error", "patches are not applied"),
        (app("build: commands"), "error", "has no 'run'"),
        (app(f"build: {{{COMMANDS}, version: 1}}"), "error", "does not read 'version'"),
        (app(f"build: {{{COMMANDS}, env: {{MAX_JOBS: 1}}}}"), "warning", "Set 'jobs.max'"),
    ],
)
def test_a_key_without_effect_is_reported_with_its_line(ws, text, level, message):
    child(ws, text)
    (said,) = findings(ws)
    assert said.startswith(f"{level}: versions/r1.yaml:2: ")
    assert message in said


def test_a_blank_list_item_is_refused(ws):
    child(ws, "sources:\n  app:\n    merge:\n      - {pr: 1}\n      - #582")
    assert findings(ws)[0].startswith("error: versions/r1.yaml:6: this list item is blank")


def test_an_inherited_pull_request_of_another_repository_is_refused(ws):
    child(ws, app('url: "x:fork"'))
    (said,) = findings(ws)
    assert (
        said.startswith("error") and "#1 is now looked up at the url of versions/r1.yaml:2" in said
    )


@pytest.mark.parametrize("change", ["patches: [fix.diff]", "merge: [{pr: 1}]"])
def test_changes_to_a_source_that_no_image_takes_are_refused(ws, change):
    child(ws, f"sources: {{lmcache: {{{change}}}}}")
    (said,) = findings(ws)
    assert said.startswith("error") and "lmcache has no 'build'" in said
    user = f"other: {{from: lmcache, build: {{{COMMANDS}}}}}"
    child(ws, f"sources: {{lmcache: {{{change}}}, {user}}}")
    assert findings(ws) == []


@pytest.mark.parametrize(
    "text",
    [
        "sources: {lmcache: null}\nenv: {GREETING: null}\ngates: {imports: null}",
        "python: {version: 3.11}\ngates: {identity: null}",
        "apt:\n  run:\n    # - git\ngates:\n  imports:\nplatform: null",
        "toolchain: {env: {TORCH_CUDA_ARCH_LIST: 12.1A}}",
    ],
)
def test_what_has_its_effect_is_not_reported(ws, text):
    child(ws, text)
    assert findings(ws) == []


@pytest.mark.parametrize("name", ["r27", "sglang-gb10"])
def test_the_built_in_releases_have_no_unused_key(ws, name):
    assert findings(ws, name) == []


def test_an_unused_key_that_could_give_a_wrong_image_prevents_the_lock(ws):
    ws.release(toolchain={"env": {"TORCH_CUDA_ARCH_LIST": "9.0"}})
    assert "Set 'cuda_arch' instead" in ws.run("lock", "r1", code=2).text
    assert not ws.has_lock()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: !include env.yaml", "r1.yaml:2: YAML takes '!include' for a tag"),
        ("cmd:\n  - ! grep x y", "r1.yaml:3: YAML takes '!' for a tag"),
        ("env: {<<: common}", "r1.yaml:2: '<<' takes a mapping"),
    ],
)
def test_yaml_that_would_lose_text_is_refused(ws, text, message):
    child(ws, text)
    assert message in ws.run("check", "r1", code=2).err


def test_a_count_beside_a_whole_file_is_a_warning(ws, repo):
    ws.write("versions/patches/new", "new\n")
    patch = ws.edits("whole", {"file": "new", "with": "new", "count": 2})
    ws.release(sources={"app": repo().pin() | {"patches": [patch]}})
    assert "whole.yaml:4: 'count' has no effect" in ws.check().about("app patch whole")


def test_a_misspelt_jit_input_is_refused(ws, repo):
    jit = {"caches": ["/cache"], "inputs": ["kernels", "kernls"]}
    ws.release(jit=jit, sources={"kernels": repo().pin()})
    said = ws.check(code=2).about("release")
    assert said.startswith("error: versions/r1.yaml:8: 'kernls' is not a package, source or")
    assert said.endswith("Did you mean 'kernels'?")


def test_an_inherited_jit_input_may_name_a_source_that_was_removed(ws, repo):
    ws.release("r0", jit={"caches": ["/c"], "inputs": ["app"]}, sources={"app": repo().pin()})
    ws.release(extends="versions/r0", sources={"app": None})
    assert ws.check().about("release") == ""


def test_a_misspelt_package_is_reported(ws, index):
    index.wheel("flashinfer", "1.0")
    python = {"packages": ["flashinfer"], "prefer": ["flash"], "exclude": ["flashinfr"]}
    ws.release(python=projects.PYTHON | python, jit={"caches": ["/c"], "inputs": ["flashinfer"]})
    said = ws.check(code=1).about("release")
    assert "'flash' in 'python.prefer' is not a package of the lock" in said
    assert "'flashinfr' is excluded, and 'flashinfer' is installed" in said
