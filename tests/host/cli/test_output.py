"""What a run shows of itself: commands, the debug log, progress, tables and advice."""

import ast
import io
import json
import re

import pytest

from imgbuild.cli import draw
from imgbuild.cli.main import COMMANDS
from imgbuild.cli.progress import Display
from imgbuild.core import events
from imgbuild.core.events import Event
from imgbuild.core.masking import command_line, masked
from imgbuild.engine.progress import Progress
from support.workspace import PROJECT, usage_errors

SECRET = "hunter2hunter2"


@pytest.mark.parametrize("arguments", [("-v", "check", "r1"), ("check", "r1", "--verbose")])
def test_verbose_logs_each_command_with_its_time(ws, repo, arguments):
    ws.release(sources={"app": repo().pin()})
    assert re.search(
        r"^\+ git .*fetch.* \(\d+\.\d\ds, exit status 0\)$", ws.run(*arguments).err, re.M
    )
    assert "+ git" not in ws.run("check", "r1").err
    assert not (ws.root / ".imgbuild").exists()


def test_a_failed_build_keeps_a_debug_log_without_secrets(ws, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", f"hf_{SECRET}")
    url = f"http://me:{SECRET}@127.0.0.1:1/hf_{SECRET}"
    ws.release(sources={"app": {"url": url, "ref": "main"}})
    monkeypatch.setattr("imgbuild.core.process.pause", lambda _: None)
    for day in range(1, 30):
        ws.write(f".imgbuild/r1/logs/200001{day:02}-000000-debug.log", "")
    ran = ws.run("-v", "build", "r1", code=3)
    logs = sorted(ws.root.glob(".imgbuild/r1/logs/*-debug.log"))
    log = logs[-1].read_text()
    assert len(logs) == 20 and "ran: git" in log and "exit status 3" in log
    commands = [line for line in ran.err.splitlines() if line.startswith("+ ")]
    assert commands and SECRET not in "".join([log, *commands])


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-c", f"./launch --key {SECRET}"],
        ["bisect", "r26", "r27", "--run", f"./score --key {SECRET}"],
        ["docker", "run", f"--env=ANYTHING={SECRET}", "image"],
        ["docker", "buildx", f"--build-arg=INDEX={SECRET}"],
        ["docker", "buildx", f"--cache-to=type=s3,secret_access_key={SECRET},bucket=b"],
        ["git", "-c", f"http.extraHeader=Authorization: Bearer {SECRET}", "fetch"],
        ["git", "fetch", f"https://{SECRET}@host/repo"],
        ["uv", "pip", f"--index=https://host/simple?sig={SECRET}"],
    ],
)
def test_a_logged_command_has_no_secret(command):
    line = masked(command_line(command))
    assert line.startswith(f"{command[0]} {command[1]}") and SECRET not in line


def test_silent_work_is_reported_in_a_log(capsys):
    now = [0]
    display = Display(verbose=False, clock=lambda: now[0])

    def said_until(end):
        while now[0] < end:
            now[0] += 1
            display.tick()
        return capsys.readouterr().err.splitlines()

    display(Event("run", "/usr/bin/git fetch"))
    assert said_until(9) == []
    assert said_until(20) == ["imgbuild: after 10.0s, waiting for git"]
    display(Event("start", "vllm.native"))
    assert said_until(30) == ["vllm.native: after 10.0s, still running"]
    display(Event("progress", "vllm.native", "3/80", seconds=10))
    assert said_until(60) == ["vllm.native: after 40.0s, 3/80"]


def test_uploads_to_the_builder_are_one_step():
    def status(name, megabytes, **more):
        one = {"id": f"transferring {name}:", "vertex": name, "current": megabytes << 20} | more
        return json.dumps({"statuses": [one]}).encode() + b"\n"

    done = {"completed": "2026-01-01T00:00:00Z"}
    stream = [status("a", 60), status("b", 70), status("a", 90, **done), status("b", 99, **done)]
    seen = []
    with events.listening(seen.append):
        list(Progress(io.StringIO(), ()).follow(stream))
    assert [(e.kind, e.detail) for e in seen] == [
        ("progress", "130 MiB"),
        ("progress", "160 MiB"),
        ("done", ""),
    ]


def test_what_a_step_did_earlier_for_another_build_is_not_this_builds_work():
    def step(name, started, printed, completed):
        vertex = {"digest": name, "name": name, "started": f"2026-12-31T08:10:{started}Z"}
        log = {"vertex": name, "data": "aGkK", "timestamp": f"2026-12-31T08:10:{printed}Z"}
        ended = vertex | {"completed": f"2026-12-31T08:10:{completed}Z"}
        return [{"vertexes": [vertex]}, {"logs": [log]}, {"vertexes": [ended]}]

    statuses = [
        *step("[internal] load build definition from Dockerfile", "22.114347288", 23, 23),
        *step("[ended 1/1] RUN a", "20.1", 21, "22.11434"),
        *step("[joined 1/1] RUN b", "20.1", 24, 25),
        *step("[ours 1/1] RUN c", "22.1144", 24, 25),
    ]
    progress, seen = Progress(io.StringIO(), ()), []
    with events.listening(seen.append):
        list(progress.follow(json.dumps(status).encode() + b"\n" for status in statuses))
    assert [(event.kind, event.subject) for event in seen] == [
        (kind, stage) for stage in ("joined", "ours") for kind in ("start", "done")
    ]
    assert [step.has_printed for step in progress.steps.values()][1:] == [False, True, True]


@pytest.mark.parametrize("length", [5, 20, 30, 45, 70])
def test_a_table_fits_80_columns(monkeypatch, length):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    row = ("n" * length, "registry/glm53-jovian:r27-rc1", "0123456789ab warm", "vllm 0123456789ab")
    lines = draw.table([("node", "tag", "tagged", "running"), row]).splitlines()
    assert max(map(len, lines)) <= 80
    assert " ".join(lines[1:]).split() == " ".join(row).split()


def advised_commands():
    for path in (PROJECT / "src").rglob("*.py"):
        tree = ast.parse(path.read_text())
        nodes = list(ast.walk(tree))
        inner = [node.value for node in nodes if isinstance(node, ast.Expr)]
        inner += [part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values]
        for node in set(nodes) - set(inner):
            pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
            text = "".join(str(p.value) if isinstance(p, ast.Constant) else "X" for p in pieces)
            for found in re.findall(r"(?:^|: |')imgbuild ([a-z][^'\n]*)", text):
                if found.split()[0] in COMMANDS:
                    yield found


def test_every_advised_command_can_be_typed_as_it_stands():
    advised = set(advised_commands())
    assert len(advised) > 20 and usage_errors(advised) == {}
