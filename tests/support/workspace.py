"""A user's workspace, and imgbuild run in it."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import click
import yaml
from click.testing import CliRunner

from imgbuild.cli.main import imgbuild
from support.selection import OUTSIDE

PROJECT = Path(__file__).parents[2]
STAND_INS = Path(__file__).with_name("stand_ins")
# With a digest, a base needs no engine and no registry.
UNBUILT_BASE = f"localhost:1/base@sha256:{hashlib.sha256(b'base').hexdigest()}"


@dataclass
class Ran:
    code: int
    out: str
    err: str

    def __repr__(self):
        return f"exit {self.code}\n{self.text}"

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def findings(self):
        data = self.json
        return data["releases"][0]["findings"] if "releases" in data else data["findings"]

    @property
    def gates(self):
        data = self.json
        return {gate["gate"]: gate for gate in data.get("releases", [data])[0]["gates"]}

    def about(self, subject):
        """All that the findings say of a subject."""
        found = (f for f in self.findings if f["subject"] == subject)
        return "\n".join(f"{f['level']}: {f['detail']} {f['advice']}".strip() for f in found)


def usage_errors(lines):
    """Map each command line that imgbuild would refuse to its error. Nothing is run."""
    wrong = {}
    for line in lines:
        name, *arguments = shlex.split(line)
        try:
            imgbuild.get_command(None, name).make_context(name, arguments)
        except click.UsageError as error:
            wrong[line] = error.format_message()
    return wrong


def _installs_nothing(source):
    build = (source or {}).get("build")
    return isinstance(build, dict) and build.get("with") == "commands" and "OUT" not in str(build)


class Workspace:
    def __init__(self, root, **defaults):
        self.root = root
        self.defaults = {"name": "localhost/test", "base": UNBUILT_BASE} | defaults
        root.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            content = yaml.safe_dump(content, sort_keys=False)
        elif isinstance(content, str) and content.startswith("\n"):
            content = textwrap.dedent(content[1:])
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def read(self, name):
        return (self.root / name).read_text()

    def files(self):
        """The content of each file, by its name."""
        paths = (path for path in self.root.rglob("*.*") if path.is_file())
        return {str(path.relative_to(self.root)): path.read_bytes() for path in paths}

    def release(self, release="r1", **keys):
        """Most tests of sources build nothing, so a source with no `build` is accepted. So are
        commands that do not name $OUT."""
        sources = keys.get("sources") or {}
        inherited = "extends" in keys
        idle = [name for name, one in sources.items() if one and not one.get("build", inherited)]
        if idle and "overlay" not in keys:
            keys["accept"] = {"unused-source": idle} | keys.pop("accept", {})
        if empty := [name for name, one in sources.items() if _installs_nothing(one)]:
            keys["accept"] = {"no-files": empty} | keys.pop("accept", {})
        if "env" in self.defaults and keys.get("env"):
            keys["env"] = self.defaults["env"] | keys["env"]
        return self.write(f"versions/{release}.yaml", self.defaults | keys)

    def edits(self, name, *edits, **keys):
        """Write an edit list of (file, find, replace), and return how a release names it."""
        rows = [
            e if isinstance(e, dict) else dict(zip(("file", "find", "replace"), e, strict=True))
            for e in edits
        ]
        self.write(f"versions/patches/{name}.yaml", {"edits": rows, **keys})
        return f"patches/{name}.yaml"

    def lock(self, release="r1"):
        return json.loads(self.read(f"versions/{release}.lock.json"))

    def has_lock(self, release="r1"):
        return (self.root / f"versions/{release}.lock.json").exists()

    def run(self, *arguments, code=0):
        if arguments[:1] == ("gc",):
            shared = OUTSIDE.get("DOCKER_HOST")
            assert os.environ.get("DOCKER_HOST") != shared, "gc needs an engine of the test's own"
        arguments = ["-C", str(self.root), *map(str, arguments)]
        result = CliRunner().invoke(imgbuild, arguments, catch_exceptions=False)
        ran = Ran(result.exit_code, result.stdout, result.stderr)
        assert code is None or ran.code == code, ran
        return ran

    def check(self, code=0):
        return self.run("check", "r1", "--json", code=code)

    def build(self, *options, code=0, release="r1"):
        return self.run("build", release, "--json", *options, code=code)

    def checkout(self, source="app"):
        """The files of the tree that would be built."""
        folder = self.root.parent / f"checkout-{len(list(self.root.parent.iterdir()))}"
        self.run("checkout", "r1", source, folder)
        files = (p for p in folder.rglob("*") if p.is_file() and ".git" not in p.parts)
        return {str(path.relative_to(folder)): path.read_bytes().decode() for path in files}

    def start(self, *arguments, before=(), **options):
        """imgbuild as a process of its own."""
        command = [*before, sys.executable, "-m", "imgbuild", "-C", self.root, *arguments]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )

    def finish(self, process):
        out, err = process.communicate(timeout=600)
        assert "Traceback" not in err, err
        return Ran(process.returncode, out, err)
