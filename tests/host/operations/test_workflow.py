"""The parts of the CI workflow that the demo's run of it does not reach."""

import os
import subprocess
import zipfile

import pytest
import yaml

from imgbuild.operations.init import NIGHTLY, WORKFLOW


@pytest.fixture
def workflow(ws):
    ws.run("init", "--ci")
    return yaml.safe_load(ws.read(WORKFLOW))


@pytest.mark.parametrize(
    ("registry", "user", "expected"),
    [
        ("team/vllm", "me", "me docker.io secret"),
        ("vllm", "me", "me docker.io secret"),
        ("team/vllm.next", "me", "me docker.io secret"),
        ("localhost/vllm", "me", "me localhost secret"),
        ("spark:5000/team/vllm", "me", "me spark:5000 secret"),
        ("ghcr.io/team/vllm", "me", "me ghcr.io secret"),
        ("ghcr.io/team/vllm", "", "actor ghcr.io job-token"),
        ("ghcr.io.example/vllm", "", ""),
    ],
)
def test_the_login_goes_to_the_registrys_server(workflow, tmp_path, registry, user, expected):
    build = workflow["jobs"]["build"]
    [step] = [step for step in build["steps"] if step.get("id") == "login"]
    env = {"REGISTRY": registry, "LOGIN": user, "PASSWORD": "secret", "JOB_TOKEN": "job-token"}
    env |= {"GITHUB_ACTOR": "actor", "GITHUB_OUTPUT": tmp_path / "out", "PATH": os.defpath}
    script = f'docker() {{ echo "$3 $5 $(cat)"; }}\n{step["run"]}'
    said = subprocess.check_output(["bash", "-eo", "pipefail", "-c", script], env=env, text=True)
    assert said.strip() == expected
    assert build["permissions"]["packages"] == "write"


@pytest.mark.parametrize("refusal", ["message", 401])
def test_the_token_reaches_only_the_workflows_server(
    ws, workflow, repo, git_server, waits, monkeypatch, tmp_path, refusal
):
    def run_on(server):
        for name, value in (workflow["env"] | {"GIT_TOKEN": "s3cret"}).items():
            monkeypatch.setenv(name, value.replace("${{ github.server_url }}", server))

    (tmp_path / "gitconfig").write_text(f"[credential]\nhelper = store --file {tmp_path}/saved\n")
    app = repo()
    ws.release(sources={"app": app.pin() | {"url": git_server.url(app)}})
    git_server.refusal = refusal
    git_server.throttled = 100
    run_on("http://127.0.0.1:1")
    ws.check(code=3)
    assert git_server.logins == []
    run_on(f"http://{git_server.address}")
    assert "s3cret" not in ws.run("lock", "r1").text + ws.read("versions/r1.lock.json")
    assert set(git_server.logins) == {"x-access-token:s3cret"}
    assert not (tmp_path / "saved").exists()


@pytest.mark.programs("actionlint")
@pytest.mark.parametrize("file", [WORKFLOW, NIGHTLY])
def test_actionlint_accepts_it(ws, workflow, file):
    subprocess.run(["actionlint", ws.root / file], check=True)


@pytest.mark.parametrize(("own", "missing"), [(WORKFLOW, NIGHTLY), (NIGHTLY, WORKFLOW)])
def test_only_the_missing_workflow_is_written(ws, own, missing):
    ws.write(own, "edited")
    assert ws.run("init", "--ci", "--json").json["files"] == [missing]
    assert "would be overwritten" in ws.run("init", "--ci", code=2).err
    assert ws.read(own) == "edited"


def test_the_wheel_has_both_workflows(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {"imgbuild/starter/workflow.yml", "imgbuild/starter/nightly.yml"} <= names
