"""No secret of a release reaches what is made from it."""

import json

import pytest

from imgbuild.core.display import redact

SECRET = "s3cr3t"
LONG_SECRET = f"{SECRET}w0rd"  # Outside a URL, a short value is not taken for one.


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("https://me:s3cr3t@h/a?token=s3cr3t", "https://h/a"),
        ("https://h/a?id=1&private_token=s3cr3t&b=2#c", "https://h/a?id=1&b=2#c"),
        ("https://h/a?X-Amz-Credential=s3cr3t&X-Amz-Signature=s3cr3t", "https://h/a"),
        ("{url: 'https://h/a?sv=1&sig=s3cr3t', b: c}", "{url: 'https://h/a?sv=1', b: c}"),
        ("https://h/a?download=true&tokenizer=x", "https://h/a?download=true&tokenizer=x"),
        ("is https://h/a? key=1", "is https://h/a? key=1"),
    ],
)
def test_only_the_secret_parts_of_a_url_are_removed(text, clean):
    assert redact(text) == redact(clean) == clean


@pytest.fixture
def private(ws, server, repo):
    """A release whose URLs have secrets."""

    def url(name):
        return server.add(name, name).replace("://", f"://me:{SECRET}@") + f"?v=1&token={SECRET}"

    build = {"with": "commands", "run": ["cp given $OUT"], "downloads": {"given": url("given")}}
    ws.release("r0", files={"/opt/x": url("x")})
    ws.release(extends="versions/r0", sources={"tool": repo("tool").pin() | {"build": build}})


def test_a_urls_secrets_reach_no_lock_rendering_or_bundle(ws, private, server, elsewhere, tmp_path):
    said = ws.run("-v", "render", "r1", "-o", tmp_path / "out").text
    assert f"/x?v=1&token={SECRET}" in server.requests
    assert ws.lock()["files"]["/opt/x"]["origin"] == f"{server.url}/x?v=1"
    other = elsewhere()
    written = [*(tmp_path / "out").rglob("*"), *(tmp_path / "store").rglob("*")]
    written += [tmp_path / "moved.tar", ws.root / "versions/r1.lock.json"]
    assert not [p for p in written if p.is_file() and SECRET.encode() in p.read_bytes()]
    assert SECRET not in said
    other.run("render", "r1", "--offline", "--locked", "-o", other.root / "out")
    assert other.read("out/Dockerfile") == (tmp_path / "out/Dockerfile").read_text()

    ws.run("bundle", "--load", tmp_path / "moved.tar")
    assert SECRET in ws.read("versions/r0.yaml")


def test_a_urls_secrets_reach_no_image_sbom_or_log(ws, docker, private):
    said = ws.run("-v", "build", "r1").text
    said += docker.shell(ws.tag, "cat /etc/imgbuild/lock.json") + docker(
        "history", "--no-trunc", ws.tag
    )
    said += json.dumps(docker.inspect(ws.tag))
    said += "".join(p.read_text() for p in ws.root.glob(".imgbuild/**/*") if p.is_file())
    assert "/x?v=1" in ws.read(".imgbuild/r1/sbom.cdx.json") and SECRET not in said


def test_a_new_token_keeps_the_lock_only_if_it_gives_the_same_file(ws, server):
    def release(token):
        ws.release(files={"/x": f"{server.url}/x?token={token}"})

    server.add("x", "old")
    release("one")
    ws.run("lock", "r1")
    release("two")
    ws.run("check", "r1", "--locked")
    server.add("x", "new")
    ws.run("check", "r1", "--locked")
    release("three")
    assert "SHA-256 mismatch" in ws.check(code=1).about("files")


def test_an_older_lock_loses_its_token_and_keeps_its_pin(ws, server):
    url = server.add("x", "old")
    ws.release(files={"/x": f"{url}?token={SECRET}"})
    ws.run("lock", "r1")
    clean = ws.read("versions/r1.lock.json")
    ws.write("versions/r1.lock.json", clean.replace(url, f"{url}?token={SECRET}"))
    server.add("x", "new")
    assert SECRET not in ws.run("check", "r1", "--locked", code=1).text
    ws.run("lock", "r1")
    assert ws.read("versions/r1.lock.json") == clean


@pytest.mark.parametrize(
    ("keys", "case"),
    [
        ({"env": {"DB": f"postgres://me:{SECRET}@db/a"}}, "env.DB"),
        ({"labels": {"from": f"https://h/a?token={SECRET}"}}, "labels.from"),
        ({"cmd": ["get", f"https://{SECRET}@h/a"]}, "cmd"),
        ({"env": {"HF_TOKEN": f"hf_{SECRET}"}}, "env.HF_TOKEN"),
        ({"cmd": ["vllm", "serve", "--api-key", LONG_SECRET]}, "cmd"),
        ({"entrypoint": ["sh", "-c", f"DB_PASSWORD='{LONG_SECRET}' serve"]}, "entrypoint"),
        ({"files": {"/app": "app"}}, "versions/app/.env"),
    ],
)
def test_a_secret_enters_the_image_only_when_it_is_accepted(ws, elsewhere, keys, case):
    for name in (".env", ".env.example"):
        ws.write(f"versions/app/{name}", "A=1")
    ws.release(**keys)
    refused = ws.check(code=1)
    assert "accept.secret" in refused.about(f"secret {case}") and SECRET not in refused.text
    ws.release(**keys, accept={"secret": [case]})
    assert elsewhere().read("versions/r1.yaml") == ws.read("versions/r1.yaml")


def test_a_setting_that_is_only_named_like_a_secret_is_none(ws):
    env = {"FP8_PER_TOKEN": "1", "MAX_TOKEN": "100000000", "HF_TOKEN_PATH": "token.text"}
    env |= {"DB_PASSWORD": "/run/secrets/db", "EOS_TOKEN": "<|endoftext|>", "HF_TOKEN": ""}
    env |= {"EVAL": "add_bos_token=true,max_length=4096", "CODE": "api_key=os.environ['KEY']"}
    run = 'serve --tokenizer org/tokenizer --per-token --enforce-eager --api-key "$SERVER_KEY"'
    ws.release(env=env, cmd=["sh", "-c", run])
    ws.check()


@pytest.mark.parametrize(
    ("gate", "case"),
    [
        ({"env": {"HF_TOKEN": LONG_SECRET}, "args": {"run": "true"}}, "gates.eval.env.HF_TOKEN"),
        ({"args": {"run": f"evaluate --api-key={LONG_SECRET}"}}, "gates.eval.args.run"),
    ],
)
def test_a_gate_may_have_a_secret_but_its_bundle_is_refused(ws, gate, case):
    ws.release(gates={"eval": {"probe": "command"} | gate})
    ws.check()
    refused = ws.run("bundle", "r1", "-o", ws.root / "b.tar", code=1).err
    assert case in refused and SECRET not in refused


def test_a_bundle_is_refused_if_the_build_needs_a_secret(ws, commands):
    commands("cp README $OUT", build={"env": {"FROM": f"https://me:{SECRET}@h"}})
    assert "tool.build.env.FROM" in ws.run("bundle", "r1", "-o", ws.root / "b.tar", code=1).err


def test_a_bundle_leaves_out_the_env_files_beside_scripts_and_probes(ws, repo, elsewhere):
    ws.write("versions/patches/fix.sh", "echo fixed >README\n")
    for name in ("versions/patches/.env", "versions/patches/deep/.env.local", "gates/.env"):
        ws.write(name, f"HF_TOKEN={SECRET}")
    ws.write("versions/patches/data.txt", "")
    build = {"with": "commands", "run": ["cp README $OUT"]}
    ws.release(
        sources={"tool": repo("tool").pin() | {"build": build, "patches": ["patches/fix.sh"]}}
    )
    other = elsewhere()
    assert (other.root / "versions/patches/data.txt").exists()
    assert not [*other.root.rglob(".env*")]
