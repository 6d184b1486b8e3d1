"""The tutorial, followed from an installed wheel at 80 columns, with stand-ins.

With TUTORIAL_OUTPUT set to a file, the test writes there what each command printed.
"""

import os
import re
import subprocess
from pathlib import Path

from support.installed import install
from support.manual import DOCS, examples

# It sets the timeout, and so also resolves a conflict over it.
EDITOR = "#!/bin/sh\necho 'READY_TIMEOUT = 3600' >\"$1\"\n"
VARYING = re.compile(r"\b[0-9a-f]{8,64}\b|\d+ [KM]iB|\d{4}-\d\d-\d\d.*|localhost/\S+")


def type_in(command, folder):
    """Return the exit code and the lines of a command in a terminal."""
    done = subprocess.run(
        ["script", "-qec", f"stty cols 80 rows 24; {command}", "/dev/null"],
        cwd=folder,
        env=os.environ | {"TERM": "dumb", "COLUMNS": "80"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    return done.returncode, re.sub(r"\x1b\[[\d;?]*\w", "", done.stdout).splitlines()


def comparable(lines):
    return (" ".join(VARYING.sub("*", line).split()) for line in lines if line)


def test_the_tutorial_can_be_followed(ws, reader, spark, nodes, wheel, tmp_path, monkeypatch):
    install(wheel, tmp_path / "venv")
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin:{os.environ['PATH']}")
    monkeypatch.setenv("EDITOR", str(ws.write("../editor", EDITOR)))
    (tmp_path / "editor").chmod(0o755)
    transcript = []

    for example in examples(DOCS / "tutorial.md"):
        if example.file:
            reader.write(example)
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", example.text, re.M):
            if command.startswith("imgbuild bump"):  # A week later.
                reader.fork.change(
                    {"vllm/registry.py": "MODELS = ['glm']\n"}, "Support a new model"
                )
                reader.fork.change({"vllm/config.py": "READY_TIMEOUT = 900\n"}, "Wait longer")
            code, lines = type_in(command, ws.root)
            transcript += [f"$ {command}", *lines]
            printed = "\n".join(transcript)
            if file := os.environ.get("TUTORIAL_OUTPUT"):
                Path(file).write_text(printed)
                continue
            assert code == (1 if "\nerror " in shown else 0), printed
            assert [line for line in lines if len(line) > 80] == []
            remaining = comparable(lines)
            missing = [line for line in comparable(shown.splitlines()) if line not in remaining]
            assert missing == [], printed

    code = "from vllm import config, model, registry; "
    show = f"python -c '{code}print(config.READY_TIMEOUT, model.FIXED, registry.MODELS)'"
    assert [node.shell("vllm:prod", show) for node in nodes] == ["3600 True []"] * 2
    assert spark.shell("vllm:r2", show) == "3600 True ['glm']"
    ws.run("check", "--locked", "--offline")
