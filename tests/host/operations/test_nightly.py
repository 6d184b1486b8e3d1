"""The nightly workflow's own commands, with real git and a mock of the pull request API."""

import base64
import gzip
import re
import subprocess
import sys

import pytest
import yaml

from imgbuild.operations.init import NIGHTLY
from support import projects
from support.forge import JOB_TOKEN, USER_TOKEN, Forge, Runner
from support.git import Repo

pytestmark = pytest.mark.programs("jq", "curl")
on_both_servers = pytest.mark.parametrize("team", ["github", "gitea"], indirect=True)

BRANCH = "imgbuild/nightly"
RELEASE = "versions/r1.yaml"
LOCK = "versions/r1.lock.json"


class Team:
    """A workspace on a server, with the nightly workflow."""

    def __init__(self, ws, forge, folder):
        ws.run("init", "--ci")
        self.forge = forge
        self.runner = Runner(yaml.safe_load(ws.read(NIGHTLY)), forge, folder)
        if forge.is_gitea:
            self.runner.context["secrets.WRITE_TOKEN"] = USER_TOKEN
        self.clone = Repo(ws.root)
        self.clone.git("init", "--quiet", "--bare", "--initial-branch=main", forge.path)
        ws.write(RELEASE, "commit: old\n")
        self.push({})

    def push(self, files):
        self.clone.change(files)
        self.clone.git("push", "--quiet", self.forge.path, "main")

    def push_to_the_branch(self, files, *options):
        self.clone.git("fetch", "--quiet", self.forge.path, BRANCH)
        self.clone.git("checkout", "--quiet", "--detach", "FETCH_HEAD")
        for name, content in files.items():
            self.clone.write(name, content.encode())
        self.clone.git("add", "--all")
        self.clone.git("commit", "--quiet", "--message=Refresh a patch", *options)
        self.clone.git("push", "--quiet", "--force", self.forge.path, f"HEAD:{BRANCH}")
        self.clone.git("checkout", "--quiet", "main")
        return self.forge.tip(BRANCH)

    def night(self, follow="", ok=True):
        """Run both jobs. Return the second, or None if it was not started."""
        self.bump = self.runner.run("bump", {"vars.FOLLOW": follow})
        assert self.bump.ok, self.bump.log
        return self._propose(self.bump.outputs, ok)

    def propose(self, commit="new", report=b"Gains 1 commit", diff=None, ok=True):
        """Run the second job alone, as if the first had moved the release to a commit."""
        diff = diff or self.clone.diff({RELEASE: f"commit: {commit}\n"})
        outputs = {"report": report, "changes": diff}
        packed = {key: base64.b64encode(gzip.compress(outputs[key])).decode() for key in outputs}
        return self._propose(packed, ok)

    def _propose(self, outputs, ok):
        self.forge.writes.clear()
        context = {f"needs.bump.outputs.{key}": value for key, value in outputs.items()}
        job = self.runner.run("propose", context)
        assert (not job or job.ok) == ok, job.log if job else self.bump.log
        return job

    def stand_in(self, script):
        """Put a shell script in the place of imgbuild."""
        program = self.runner.folder / "bin/imgbuild"
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        self.runner.programs = program.parent

    def proposed(self, file):
        return self.forge.git("show", f"{BRANCH}:{file}")


@pytest.fixture
def team(request, ws, tmp_path, stack):
    forge = Forge(getattr(request, "param", "github"), tmp_path / "images.git", stack)
    return Team(ws, forge, tmp_path)


@pytest.fixture
def follow(ws, team):
    """Locks and pushes a release whose sources follow main."""

    def release(**sources):
        ws.release(sources=sources)
        ws.run("lock", "r1")
        team.push({})

    return release


@pytest.fixture
def patched(ws, repo):
    """An upstream repository, and a source that patches and builds it."""
    app = repo("app", {"kernel.c": "arch = 120\n"})
    source = app.pin() | {
        "ref": "main",
        "patches": [ws.edits("arch", ("kernel.c", "arch = 120", "arch = 121"))],
        "build": {"with": "commands", "run": ['cp kernel.c "$OUT"']},
    }
    return app, source


def commands_in(log):
    """The lines of a step's log that a runner would obey."""
    obeyed = re.split(r"(?m)^::stop-commands::[0-9a-f-]{36}$", log)[0]
    return re.findall(r"(?m)^\s*::.*|##\[.*", obeyed)


@on_both_servers
def test_three_nights(team, follow, patched):
    app, source = patched
    follow(app=source)
    forge = team.forge

    first = app.change({"kernel.c": "arch = 120\nfaster\n"}, "Make it faster")
    team.night()
    [pull] = forge.pulls
    assert (pull["head"]["ref"], pull["base"]["ref"]) == (BRANCH, "main")
    for text in ("Gains 1 commit:", "Make it faster", "Changes:", first[:7], "To compile: app"):
        assert text in pull["body"]
    assert forge.git("diff", "--name-only", "main", BRANCH).split() == [LOCK, RELEASE]
    assert first in team.proposed(RELEASE)
    assert first in team.proposed(LOCK)

    tip = forge.tip(BRANCH)
    assert "is up to date" in team.night().summary
    assert (forge.writes, forge.tip(BRANCH)) == ([], tip)

    fits = app.change({"README": "more"}, "Explain it")
    drifts = app.change({"kernel.c": "arch = native\n"}, "Detect the GPU")
    team.night()
    assert (forge.writes, forge.pulls) == (["PATCH"], [pull])
    assert fits in team.proposed(LOCK)
    assert drifts not in team.proposed(LOCK)
    for text in ("Gains 2 commits:", f"{drifts[:12]} Detect the GPU", "patch arch  drifted"):
        assert text in pull["body"]
    assert forge.git("rev-list", "--count", f"main..{BRANCH}") == "1"


def test_the_pull_request_names_the_changed_packages(ws, index, app, team):
    index.wheel("tokens", "2.0")
    upstream = app()
    upstream.release({"ref": "main"})
    ws.run("lock", "r1")
    team.push({})
    upstream.change({"pyproject.toml": projects.requiring("tokens")})
    team.night()
    assert re.search(r"tokens.*2\.0", team.forge.pulls[0]["body"])
    assert "tokens-2.0" in team.proposed(LOCK)


def test_with_nothing_new_the_job_that_can_write_does_not_start(team, follow, patched, lib):
    _, source = patched
    follow(app=source, part={"from": "app"}, pinned=lib.pin())
    lib.change({"version": "not followed"})
    assert team.night() is None
    assert "== r1:app" in team.bump.log
    assert not team.forge.tip(BRANCH)


def test_a_failed_bump_keeps_the_others_and_fails_the_run(team, follow, patched, lib):
    app, source = patched
    follow(app=source, lib=lib.pin() | {"ref": "main"})
    drifts = app.change({"kernel.c": "arch = native\n"}, "Detect the GPU")
    job = team.night("r1:app", ok=False)
    assert "r1:app FAILED" in job.summary
    assert "patch arch  drifted" in job.summary
    assert (team.forge.writes, team.forge.tip(BRANCH)) == ([], "")

    moved = lib.change({"version": "v3"})
    team.night("r1:lib r1:app r1:typo", ok=False)
    [pull] = team.forge.pulls
    assert "r1:app FAILED" in pull["body"]
    assert "has no source 'typo'" in pull["body"]
    assert moved in team.proposed(LOCK)
    assert drifts not in team.proposed(RELEASE)


def test_what_a_failed_bump_wrote_is_discarded(team):
    team.stand_in(f'echo "# $3" >>{RELEASE}; [ "$3" != bad ] || {{ touch {LOCK}; exit 3; }}')
    team.night("r1:first r1:bad r1:last", ok=False)
    assert team.proposed(RELEASE) == "commit: old\n# first\n# last"
    assert team.forge.git("diff", "--name-only", "main", BRANCH) == RELEASE


@pytest.mark.parametrize("team", ["gitea"], indirect=True)  # Its runner gives each step a token.
def test_upstreams_code_sees_no_token_and_commands_no_runner(ws, team, follow, repo, tmp_path):
    seen, given = tmp_path / "seen by upstream", tmp_path / "given to imgbuild"
    app = repo("app", {"upstream.py": "", "arch": "120"})
    ws.write("versions/arch.py", "import upstream\nopen('arch', 'w').write('121')\n")
    follow(app=app.pin() | {"ref": "main", "patches": ["arch.py"]})
    code = f"import os\nopen({str(seen)!r}, 'w').write(repr(os.environ))\n"
    app.change({"upstream.py": code}, "::error::one ##[error]two")
    team.stand_in(f'env >"{given}"; exec "{sys.executable}" -m imgbuild "$@"')
    team.runner.context |= {"secrets.READ_TOKEN": "reader", "secrets.GIT_TOKEN": "of-images"}

    job = team.night()
    assert "HOME" in seen.read_text()
    assert not re.search(f"{JOB_TOKEN}|{USER_TOKEN}|of-images|reader", seen.read_text())
    assert not re.search(f"{JOB_TOKEN}|{USER_TOKEN}|of-images", given.read_text())
    assert "::error::one" in team.bump.log
    assert commands_in(team.bump.log) == commands_in(job.log) == []
    workflow = team.runner.workflow
    assert workflow["jobs"]["bump"].get("permissions", workflow["permissions"]) == {
        "contents": "read"
    }
    assert "Install imgbuild" not in str(workflow["jobs"]["propose"])


def test_the_read_token_is_for_the_workflows_server_alone(team):
    def login(server, token):
        env = {key: text for key, text in step["env"].items() if key.startswith("GIT_")}
        env["GIT_CONFIG_KEY_0"] = env["GIT_CONFIG_KEY_0"].replace("${{ github.server_url }}", ours)
        env |= {"READ_TOKEN": token, "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "credential", "fill"]
        options = {"env": team.runner.env | env, "capture_output": True, "text": True}
        return subprocess.run(command, input=f"url={server}\n", **options).stdout

    ours = team.forge.url
    [step] = [s for s in team.runner.workflow["jobs"]["bump"]["steps"] if s.get("id") == "bump"]
    assert "password=reader\n" in login(ours, "reader")
    assert login(ours, "") == login("https://other.invalid", "reader") == ""


@pytest.mark.parametrize("team", ["gitea"], indirect=True)
def test_without_a_write_token_giteas_refusal_is_shown(team):
    del team.runner.context["secrets.WRITE_TOKEN"]
    assert "user must be a collaborator" in team.propose(ok=False).log


def test_upstreams_text_stays_text_and_fits(team):
    text = "```\n@ann Fixes #1, gh-2, !3 and /team/images/issues/4\r# Title\nbase@sha256:0\n"
    team.propose(report=text.encode() + b"\xff\n" + "é\n".encode() * 50_000)
    body = team.forge.pulls[0]["body"]
    _, *quoted, cut, _ = filter(None, body.splitlines())
    assert all(line.startswith("    ") or line.isspace() for line in quoted)
    assert "The rest is in the log" in cut
    assert not re.search(r"@ann|#1|gh-2|!3|issues/4", body)
    assert "@ann Fixes #1" in body.replace("\u200b", "")
    assert "base@sha256:0" in body


@pytest.mark.parametrize(
    "files",
    [
        {NIGHTLY: "changed"},
        {"versions/patches/r1.yaml": "in a folder"},
        {"versions/r1.py": "a script"},
        {"versions/r2.yaml": "a new release"},
        {RELEASE: None},
    ],
    ids=lambda files: next(iter(files)),
)
def test_only_existing_releases_and_their_locks_are_accepted(team, files):
    job = team.propose(diff=team.clone.diff({LOCK: "{}"} | files), ok=False)
    assert f"Refused: {next(iter(files))}" in job.log
    assert (team.forge.writes, team.forge.tip(BRANCH)) == ([], "")


def test_changes_too_large_to_hand_over_are_an_error(team):
    team.stand_in("head -c 200000 /dev/urandom | base64 >versions/r1.yaml")
    job = team.runner.run("bump", {"vars.FOLLOW": "r1:app"})
    assert not job.ok
    assert "Name fewer sources in FOLLOW" in job.log


def test_a_link_is_refused(ws, team):
    (ws.root / LOCK).symlink_to("r1.yaml")
    assert f"Refused: {LOCK}" in team.propose(diff=team.clone.diff({}), ok=False).log


def test_a_built_in_release_with_only_a_lock_may_gain_its_file(team):
    team.push({"versions/r27.lock.json": "{}"})
    team.propose(diff=team.clone.diff({"versions/r27.yaml": "commit: new"}))
    assert team.proposed("versions/r27.yaml") == "commit: new"


@pytest.mark.parametrize("options", [[], ["--amend"]], ids=["added", "amended"])
def test_a_persons_commit_is_never_pushed_away(team, options):
    team.propose()
    theirs = team.push_to_the_branch({"versions/patches/arch.yaml": "refreshed"}, *options)
    assert "someone's own commits" in team.propose("newer").summary
    assert (team.forge.writes, team.forge.tip(BRANCH)) == ([], theirs)
    team.forge.close(team.forge.pulls[0])
    assert "delete the branch" in team.propose("newer", ok=False).summary
    assert (team.forge.writes, team.forge.tip(BRANCH)) == ([], theirs)


def test_a_commit_that_is_pushed_during_the_job_stays(team):
    def push_meanwhile(step):
        if step.startswith("Open or update"):
            theirs.append(team.push_to_the_branch({"note": "mine"}))

    theirs = []
    team.propose()
    team.runner.before_step = push_meanwhile
    team.propose("newer", ok=False)
    assert (team.forge.writes, [team.forge.tip(BRANCH)]) == ([], theirs)


def test_a_closed_pull_request_is_followed_by_another_only_for_new_changes(team):
    team.propose()
    team.forge.close(team.forge.pulls[0])
    assert "was closed" in team.propose().summary
    assert team.forge.writes == []
    team.propose("newer")
    assert [pull["state"] for pull in team.forge.pulls] == ["closed", "open"]


def test_after_a_merge_the_branch_is_used_again(team):
    team.propose()
    team.push_to_the_branch({"note": "mine"})
    team.clone.git("pull", "--quiet", "--no-ff", "--no-rebase", team.forge.path, BRANCH)
    team.push({"README": "later"})
    team.forge.close(team.forge.pulls[0])
    team.propose("newer")
    assert team.forge.writes == ["POST"]
    assert team.forge.git("rev-parse", f"{BRANCH}~") == team.forge.tip("main")


@on_both_servers
def test_the_pull_request_is_found_behind_a_page_of_forks(team):
    forks = [team.forge.add(BRANCH, from_fork=True)]
    team.propose()
    ours = team.forge.pulls[1]
    forks += [team.forge.add(BRANCH, from_fork=True) for _ in range(35)]
    forks[-1]["head"]["repo"] = None  # That fork was deleted.
    team.propose("newer", b"Gains 2 commits")
    assert team.forge.writes == ["PATCH"]
    assert "Gains 2 commits" in ours["body"]
    assert {fork["body"] for fork in forks} == {None}


@pytest.mark.parametrize("method", ["POST", "PATCH"])
def test_the_next_night_makes_up_for_a_failed_api_call(team, method):
    if method == "PATCH":
        team.propose("earlier", b"An earlier report")
    team.forge.refuses_writes = True
    assert "not permitted" in team.propose(ok=False).log
    tip = team.forge.tip(BRANCH)
    team.forge.refuses_writes = False
    team.propose()
    assert (team.forge.writes, team.forge.tip(BRANCH)) == ([method], tip)
    assert "Gains 1 commit" in team.forge.pulls[0]["body"]


def test_the_branch_follows_main_only_if_main_changes_the_same_files(team):
    team.propose()
    tip = team.forge.tip(BRANCH)
    team.push({"README": "unrelated"})
    team.propose()
    assert (team.forge.writes, team.forge.tip(BRANCH)) == ([], tip)
    team.push({RELEASE: "commit: by hand\n"})
    team.propose()
    assert team.forge.git("rev-parse", f"{BRANCH}~") == team.forge.tip("main")
