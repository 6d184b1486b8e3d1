import codecs
import json

import jsonschema
import pytest
import yaml

from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from support.workspace import PROJECT

HEAD = "name: localhost/x\nbase: localhost/base\n"
COMMIT = "63a82f8d323e8538cbe6f88ae1812a1c01577a0f"


def loaded(ws, content=None, name="r1"):
    if content is not None:
        ws.write(f"versions/{name}.yaml", content)
    return load(Workspace(ws.root), name).release


def refusal(ws, content):
    ws.write("versions/r1.yaml", content)
    return ws.run("check", "r1", code=2).err


def test_the_smallest_release_gets_the_defaults(ws):
    assert loaded(ws, HEAD).cuda_arch == "12.1a"


def test_a_base_is_required(ws):
    assert "'base' is missing" in refusal(ws, "name: x\n")


def test_every_error_is_reported_with_its_line(ws):
    said = refusal(ws, HEAD + "cuda_arc: 12.1a\njobs:\n  maxx: 3\n  memory: lots\nsources: [a]\n")
    assert "versions/r1.yaml:3: unknown key 'cuda_arc'. Did you mean 'cuda_arch'?" in said
    assert "versions/r1.yaml:5: unknown key 'maxx'. Did you mean 'max'?" in said
    assert "versions/r1.yaml:6: jobs.memory: 'lots' is not a size" in said
    assert "versions/r1.yaml:7: sources: expected a mapping" in said


def test_a_fault_in_an_extended_file_names_that_file(ws):
    ws.write("images/mine/image.yaml", HEAD + "platform: riscv\n")
    assert "images/mine/image.yaml:3: platform" in refusal(ws, "extends: images/mine\n")


def test_inherited_mappings_merge_except_for_nulls(ws):
    ws.write(
        "images/a/image.yaml", HEAD + "env: {A: 1, B: 2, C: 3}\ncmd: [x, y]\napt: {run: [git]}\n"
    )
    release = loaded(
        ws, "extends: images/a\nenv: {A: null, B: 'null', D: 4}\ncmd: [z]\napt:\n  # run: []\n"
    )
    assert release.env == {"B": "null", "C": "3", "D": "4"}


def test_inherited_lists_are_replaced_unless_blank(ws):
    ws.write(
        "images/a/image.yaml", HEAD + "env: {A: 1, B: 2, C: 3}\ncmd: [x, y]\napt: {run: [git]}\n"
    )
    release = loaded(
        ws, "extends: images/a\nenv: {A: null, B: 'null', D: 4}\ncmd: [z]\napt:\n  # run: []\n"
    )
    assert release.cmd == ("z",)
    assert release.apt.run == ("git",)


def test_inherited_patches_stay_relative_to_their_own_file(ws):
    source = (
        f"sources:\n  app:\n    url: ../app\n    commit: {COMMIT}\n    patches: [a.diff, b.diff]\n"
    )
    ws.write("images/a/image.yaml", HEAD + source)
    release = loaded(ws, "extends: images/a\nsources: {app: {patches: [{drop: a}, p/c.py]}}\n")
    assert [patch.file for patch in release.sources["app"].patches] == [
        "images/a/b.diff",
        "versions/p/c.py",
    ]
    assert release.sources["app"].url == "images/app"


def test_dropping_an_unknown_patch_is_refused(ws):
    source = (
        f"sources:\n  app:\n    url: ../app\n    commit: {COMMIT}\n    patches: [a.diff, b.diff]\n"
    )
    ws.write("images/a/image.yaml", HEAD + source)
    assert "no patch 'bb' to drop" in refusal(
        ws, "extends: images/a\nsources: {app: {patches: [{drop: bb}]}}\n"
    )


def test_a_workspace_file_overrides_the_built_in_one(ws):
    assert loaded(ws, name="r27").jobs.runtime == 2
    built_in = (PROJECT / "images/vllm/image.yaml").read_text()
    ws.write("images/vllm/image.yaml", built_in.replace("runtime: 2", "runtime: 5"))
    assert loaded(ws, name="r27").jobs.runtime == 5


SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 unmarked": lambda text: text.encode("utf-16-le"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_the_way_a_file_was_saved_does_not_matter(ws, save):
    text = HEAD + "env: {GREETING: héllo wörld} # déjà\n"
    assert loaded(ws, save(text)).env == {"GREETING": "héllo wörld"}


@pytest.mark.parametrize(
    ("line", "value", "expected"),
    [
        *(
            (f"cuda_arch: {a}", lambda r: r.cuda_arch, "12.1a")
            for a in ("12.1A", "sm_121a", "121a")
        ),
        *(
            (f"jobs: {{memory: {m}}}", lambda r: r.jobs.memory, 6 << 30)
            for m in ("6G", "6 GiB", "6gb")
        ),
        *(
            (f"platform: {p}", lambda r: r.platform, "linux/arm64")
            for p in ("arm64", "aarch64", "linux/arm64/v8")
        ),
        ("python: {version: 3.10}", lambda r: r.python.version, "3.10"),
        (
            "env: {V: 12.10, N: 0123456, B: no}",
            lambda r: r.env,
            {"V": "12.10", "N": "0123456", "B": "no"},
        ),
        (
            f"sources: {{a: {{url: u, commit: {COMMIT.upper()}}}}}",
            lambda r: r.sources["a"].commit,
            COMMIT,
        ),
        (
            f"sources: {{a: {{url: u, commit: {'0' * 39}7}}}}",
            lambda r: r.sources["a"].commit,
            "0" * 39 + "7",
        ),
        ("cmd: vllm serve 'a b'", lambda r: r.cmd, ("vllm", "serve", "a b")),
        (
            "env: &e {A: 1}\ntoolchain: {env: {<<: *e, B: 2}}",
            lambda r: r.toolchain.env,
            {"A": "1", "B": "2"},
        ),
    ],
)
def test_a_value_may_be_written_as_people_write_it(ws, line, value, expected):
    assert value(loaded(ws, f"{HEAD}{line}\n")) == expected


def test_yml_is_yaml(ws):
    ws.write("versions/r1.yml", HEAD)
    assert loaded(ws).name == "localhost/x"


def test_yml_beside_yaml_is_ambiguous(ws):
    ws.write("versions/r1.yml", HEAD)
    assert "both versions/r1.yaml and versions/r1.yml" in refusal(ws, HEAD)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAD + "name: y\n", "r1.yaml:3: 'name' is given twice, first on line 1"),
        (HEAD + "env:\n\tA: 1\n", "r1.yaml:4: this line is indented with a tab"),
        ("name:\xa0x\nbase: y\n", "r1.yaml:1: this line has a no-break space"),
        (HEAD + "sources:\n  a:\n    ref: main\n    commit:\n", "r1.yaml:6: 'commit' is blank"),
        (HEAD + "env: {A: [1\n", "not valid YAML"),
        (HEAD + "---\nname: y\n", "r1.yaml:4: a second YAML document"),
        (HEAD.encode() + b"# caf\xe9\n", "r1.yaml:3: this is not UTF-8"),
        ("- a\n", "expected lines of the form"),
        (
            "extends: versions/r1\n",
            "r1.yaml:1: circular 'extends': versions/r1.yaml -> versions/r1.yaml",
        ),
        ("extends: images/vllm-gb1\n", "Did you mean 'images/vllm-gb10'?"),
        (HEAD + "jobs: {memory: 8}\n", "not a size with a unit"),
        (HEAD + "cuda_arch: 12.10\n", "'12.10' is not one CUDA architecture"),
        (HEAD + "sources: {a: {url: u}}\n", "give 'commit', or a 'ref'"),
        (HEAD + "sources: {a: {url: u, ref: x, build: {with: whele}}}\n", "Did you mean 'wheel'?"),
        (HEAD + "sources: {a: {url: u, ref: x, build: wheel}}\n", "'python.version' is needed"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_explained(ws, content, message):
    assert message in refusal(ws, content)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"modulez": ["a"]}, "Did you mean 'modules'?"),
        ({}, "the probe needs 'args.modules'"),
        ({"modules": {"a": "b"}}, "must be of the type list[str]"),
    ],
)
def test_a_gates_arguments_are_checked_before_any_build(ws, arguments, message):
    ws.release(gates={"imports": {"args": arguments}, "importz": {}})
    ran = ws.check(code=2)
    assert message in ran.about("gate imports")
    assert "there is no gates/importz.py" in ran.about("gate importz")


def test_the_editor_schema_takes_our_own_files(ws):
    schema = json.loads(ws.run("schema").out)
    ours = [
        *PROJECT.glob("versions/*.yaml"),
        *PROJECT.glob("images/*/image.yaml"),
        PROJECT / "scripts/rehearsal/rehearsal.yaml",
    ]
    for path in ours:
        jsonschema.validate(
            json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str)), schema
        )


def test_the_editor_schema_refuses_a_typo(ws):
    schema = json.loads(ws.run("schema").out)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"jobs": {"maxx": 1}}, schema)
