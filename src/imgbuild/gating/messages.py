"""The messages between imgbuild and the probes: a container gets a job, and sends back outcomes.

Standard library only, and for Python 3.10: gates/lib/runner.py imports this file inside an image.
"""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict

JOB_FILE = "job.json"
REPORTS = "IMGBUILD_REPORTS"
"""Names the folder whose files are kept with the gate's log."""
MAX_OUTPUT = 8 << 20
"""An outcome holds at most this many bytes of what its probe printed."""
MAX_SEARCHED = 256 << 20
"""Patterns are searched in an output of at most this many bytes."""
MAX_REPORT = 64 << 20
"""A gate's report holds at most this many bytes."""
MAX_DETAIL = 1 << 20
"""An outcome's detail has at most about this many characters."""
MAX_LINE = 2000
"""A line of a result has at most about this many characters."""

ProbeState = Literal["pass", "fail", "error"]


@dataclass(frozen=True)
class Facts:
    """What every probe is told about the release. `gates.lib.probe.Image` explains each field."""

    arch: str
    lock: dict[str, Any]
    excluded: Sequence[str]
    overridden: Sequence[str]
    compiled: Sequence[str]
    excused: Mapping[str, Mapping[str, Any]]
    named_wheels: Sequence[str]
    gated_wheels: Sequence[str]
    accepted: Mapping[str, Sequence[str]]


class PatchedFile(TypedDict):
    """A file that a patch adds to, or changes in, a tree that is built."""

    build: str
    tree: str
    path: str
    package: str
    """The outermost Python package that holds the file, or the empty string."""
    is_package_new: bool
    blob: str
    """The git hash of the patched file."""
    before: str | None
    """The git hash of the file before the patches, or None if they add it."""
    is_unique: bool
    """No other file of the tree has the same content."""
    added: list[str]
    """Some of the lines that the patches add."""


@dataclass(frozen=True)
class Order:
    """Tells a container to run one gate."""

    gate: str
    probe: str
    args: Mapping[str, Any]
    timeout: float
    env: Mapping[str, str]
    limited: Sequence[str]
    """The numbers that the gate has limits for."""
    is_default: bool
    """The release has this gate without naming it."""
    has_gpu: bool
    server: str | None = None
    """The URL to check, if the server runs outside the container."""
    api_keys: Sequence[str] = field(default=(), repr=False)
    on_host: bool = False
    """imgbuild runs the evaluation, when the probe asks for it."""


@dataclass(frozen=True)
class Job:
    """Everything that one container is told."""

    facts: Facts
    workdir: str
    command: Sequence[str]
    patched_files: Sequence[PatchedFile]
    orders: Sequence[Order]
    side_by_side: bool
    """The orders may run at the same time."""

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @classmethod
    def from_json(cls, text: str) -> "Job":
        fields = json.loads(text)
        fields["facts"] = Facts(**fields["facts"])
        fields["orders"] = [Order(**order) for order in fields["orders"]]
        return cls(**fields)


@dataclass(frozen=True)
class ProbeOutcome:
    """How a probe ended. imgbuild has not yet compared its numbers with the gate's limits."""

    gate: str
    state: ProbeState
    detail: str
    seconds: float = 0.0
    output: str = ""
    """The end of what the probe printed."""
    scores: Mapping[str, float] = field(default_factory=dict)
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The lowest and the highest match of each number that was read with a pattern."""
    was_killed: bool = False
    """The kernel killed one of its processes for memory, or something killed its container."""
    secrets: Sequence[str] = field(default=(), repr=False)
    """Values to hide in the gate's log and result."""
    report: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The files that it wrote to $IMGBUILD_REPORTS, as `read_report` gives them."""

    def to_json(self) -> str:
        """Return the outcome as one line."""
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "ProbeOutcome":
        return cls(**json.loads(text))

    @staticmethod
    def is_outcome_of(gate: str, line: bytes) -> bool:
        """Return whether a line is this gate's outcome. A preloaded library may print others."""
        return line.startswith(b'{"gate": %b' % json.dumps(gate).encode())


@dataclass(frozen=True)
class EvaluationRequest:
    """A probe's server is ready to be evaluated."""

    evaluate: str
    """The model's name."""
    key: str = field(repr=False)

    def environment(self, url: str, base: Mapping[str, str]) -> dict[str, str]:
        """Return the evaluation's variables. OpenAI's client does not start without some key."""
        key = self.key or base.get("OPENAI_API_KEY") or "EMPTY"
        server = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_MODEL": self.evaluate}
        return {**base, **server, "OPENAI_API_KEY": key}

    @classmethod
    def in_line(cls, line: bytes) -> "EvaluationRequest | None":
        return cls(**json.loads(line)) if line.startswith(b'{"evaluate": ') else None


@dataclass(frozen=True)
class Evaluated:
    """How an evaluation on the host has ended."""

    status: int | None
    """None if its time ran out."""
    output: str
    left_out: int
    """How many bytes came before `output`."""
    errors: str
    report: Mapping[str, str]


def read_report(folder: Path) -> dict[str, str]:
    """Return the files below a folder in Base64, by name. Past the limit, the largest are named."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    report, left_out, room = {}, [], MAX_REPORT
    for path in sorted(files, key=lambda path: path.stat().st_size):
        room -= path.stat().st_size
        name = str(path.relative_to(folder))
        if room < 0:
            left_out.append(name)
        else:
            report[name] = path.read_bytes()
    if left_out:
        notice = f"A report holds at most {MAX_REPORT >> 20} MiB. These files were not kept:"
        report["LEFT-OUT.txt"] = "\n".join([notice, *left_out, ""]).encode(errors="replace")
    return {name: b64encode(content).decode() for name, content in report.items()}


def shortened(text: str, most: int) -> str:
    """Return the start of a text in whole words, because half a secret could not be hidden."""
    if len(text) <= most:
        return text
    end = max(0, *(text.rfind(space, 0, most + 1) for space in " \t\r\n"))
    return f"{text[:end]} [{len(text) - end:,} more characters]".lstrip()
