"""A mock of GitHub's and Gitea's pull request API, and a runner for a workflow's own commands."""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from support.servers import serve

REPOSITORY = "team/images"
JOB_TOKEN, USER_TOKEN = "token-of-the-job", "token-of-a-user"
_OURS, _FORK = {"id": 1}, {"id": 2}
_PAGE_SIZE = 30  # The default of both.


class Forge:
    """Lists, creates and updates the pull requests of a real bare repository.

    It follows pulls/list, pulls/create and pulls/update in GitHub's OpenAPI description, and
    routers/api/v1/repo/pull.go in Gitea. It has no list filter but `state`, since the two servers
    share no other, and refuses any that it does not know.
    """

    def __init__(self, kind, path, stack):
        self.is_gitea = kind == "gitea"
        self.path = path
        self.pulls = []
        self.writes = []
        self.refuses_writes = False
        forge = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, reply = forge._answer(self.command, self.path, self.headers, content)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            do_POST = do_PATCH = do_GET  # noqa: N815

        self.url = f"http://{stack.enter_context(serve(Handler))}"
        self.api_url = self.url + ("/api/v1" if self.is_gitea else "")

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.path, text=True).strip()

    def tip(self, branch):
        return self.git("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    def add(self, head, base="main", title="A change", body=None, *, from_fork=False):
        number = len(self.pulls) + 1
        pull = {
            "number": number,
            "state": "open",
            "title": title,
            "body": body,
            "html_url": f"{self.url}/{REPOSITORY}/{'pulls' if self.is_gitea else 'pull'}/{number}",
            "head": {"ref": head, "repo": _FORK if from_fork else _OURS},
            "base": {"ref": base, "repo": _OURS},
        }
        self.pulls.append(pull)
        return pull

    def close(self, pull):
        """Both servers keep the last commit of a closed pull request under refs/pull."""
        pull["state"] = "closed"
        self.git("update-ref", f"refs/pull/{pull['number']}/head", self.tip(pull["head"]["ref"]))

    def _answer(self, method, target, headers, content):
        url = urlsplit(target)
        route = re.fullmatch(
            rf"{urlsplit(self.api_url).path}/repos/{REPOSITORY}/pulls(?:/(\d+))?", url.path
        )
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        if scheme not in ("token", "Bearer") or token not in (JOB_TOKEN, USER_TOKEN):
            return 401, {"message": "Bad credentials"}
        if not route or bool(route[1]) != (method == "PATCH"):
            return 404, {"message": "Not Found"}
        if method == "GET":
            return 200, self._list(**dict(parse_qsl(url.query)))
        self.writes.append(method)
        if self.refuses_writes:
            return 403, {"message": "not permitted to create or approve pull requests"}
        if self.is_gitea and headers["Content-Type"] != "application/json":
            return 422, {"message": "Unsupported Content-Type"}
        fields = json.loads(content)
        # This limit is in GitHub's error message, and not in its description.
        if not self.is_gitea and len(fields.get("body", "")) > 65536:
            return 422, {"message": "body is too long (maximum is 65536 characters)"}
        if method == "POST" and self.is_gitea and token == JOB_TOKEN:  # As Gitea 1.25 answers.
            return 403, {"message": "user must be a collaborator"}
        if method == "POST":
            return self._create(**fields)
        pull = self.pulls[int(route[1]) - 1]
        pull.update(fields)
        return (201 if self.is_gitea else 200), pull

    def _list(self, state="open", page="1"):
        matches = [pull for pull in reversed(self.pulls) if state in (pull["state"], "all")]
        return matches[(int(page) - 1) * _PAGE_SIZE :][:_PAGE_SIZE]

    def _create(self, title, head, base, body=None):
        if not (self.tip(head) and self.tip(base)):
            return (404 if self.is_gitea else 422), {"message": "no such branch"}
        same = ("open", {"ref": head, "repo": _OURS}, base)
        if any((pull["state"], pull["head"], pull["base"]["ref"]) == same for pull in self.pulls):
            return (409 if self.is_gitea else 422), {"message": "pull request already exists"}
        return 201, self.add(head, base, title, body)


@dataclass
class Job:
    ok: bool = True
    log: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)


class Runner:
    """Runs each job in a fresh clone, with little but the workflow's own environment.

    The imgbuild under test stands in for the step that installs one.
    """

    def __init__(self, workflow, forge, folder):
        self.workflow = workflow
        self.forge = forge
        self.folder = folder
        self.before_step = lambda name: None
        self.context = {
            "github.api_url": forge.api_url,
            "github.server_url": forge.url,
            "github.repository": REPOSITORY,
            "github.ref_name": "main",
            "secrets.GITHUB_TOKEN": JOB_TOKEN,
        }
        # The last two keep imgbuild away from this machine's engine and index.
        inherited = ("PATH", "DOCKER_HOST", "UV_DEFAULT_INDEX")
        self.env = {name: os.environ[name] for name in inherited} | {"LANG": "C.UTF-8"}
        if forge.is_gitea:
            self.env |= {"GITEA_ACTIONS": "true", "ACTIONS_RUNTIME_TOKEN": JOB_TOKEN}
        self.programs = Path(sys.executable).parent

    def run(self, name, context=None):
        """Run a job, or return None if its condition does not hold."""
        job = self.workflow["jobs"][name]
        context = self.context | (context or {})
        if not _holds(job, context):
            return None
        machine = Path(tempfile.mkdtemp(prefix=name, dir=self.folder))
        summary, output = machine / "summary.md", machine / "output.txt"
        summary.touch()
        env = self.env | {"HOME": machine, "RUNNER_TEMP": tempfile.mkdtemp(dir=machine)}
        env |= {"GITHUB_STEP_SUMMARY": summary, "GITHUB_OUTPUT": output}
        result = Job()
        for step in job["steps"]:
            if not (result.ok and _holds(step, context)):
                continue
            if "uses" in step:
                assert step["uses"].startswith("actions/checkout@")
                assert step["with"]["persist-credentials"] is False
                self.forge.git("clone", "--quiet", self.forge.path, machine / "work")
            elif step["name"] == "Install imgbuild":
                env["PATH"] = f"{self.programs}:{env['PATH']}"
            else:
                self.before_step(step["name"])
                output.write_text("")
                given = self.workflow.get("env", {}) | job.get("env", {}) | step.get("env", {})
                assert "${{" not in step["run"]
                ran = subprocess.run(
                    ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                    cwd=machine / "work",
                    env=env | _expand(given, context),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    timeout=120,
                )
                result.ok = ran.returncode == 0
                result.log += ran.stdout.decode(errors="replace")
                for line in output.read_text().splitlines():
                    key, _, value = line.partition("=")
                    context[f"steps.{step['id']}.outputs.{key}"] = value
        result.summary = summary.read_text(errors="replace")
        result.outputs = _expand(job.get("outputs", {}), context)
        return result


def _expand(values, context):
    def value_of(match):
        return next(filter(None, map(context.get, match[1].split(" || "))), "")

    return {key: re.sub(r"\$\{\{ (.+?) \}\}", value_of, text) for key, text in values.items()}


def _holds(job_or_step, context):
    if "if" not in job_or_step:
        return True
    name, operator, text = re.fullmatch(r"([\w.]+) ([!=]=) '(.*)'", job_or_step["if"]).groups()
    return (context.get(name, "") == text) == (operator == "==")
