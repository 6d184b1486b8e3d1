"""A Dockerfile's stages, with what each takes from other stages and from the context."""

import csv
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from imgbuild.core.errors import BadInput

STEPS = ("RUN", "COPY", "ADD", "WORKDIR")
"""The instructions that BuildKit counts as steps. Each makes a layer."""
_FLAGS = re.compile(r"""\s*--([\w-]+)(?:=((?:[^\s"']|"[^"]*"|'[^']*')*))?""")
_QUOTED = re.compile(r"""(?<!<<)(?<!<<-)(?:"(?:\\.|[^"\\])*"|'[^']*')""")
# What `imgbuild build` puts in the place of this default follows from the same stages.
_DEFAULTED = re.compile(r"^\$\{trimmed_base:-(.+)\}$")
_HEREDOC = re.compile(r"""(?<!\S)\d*<<-?["']?([\w.-]+)""")


@dataclass
class Stage:
    name: str
    instructions: list[str]
    line: int = 0
    """The index of its first line."""
    takes: set[tuple[str, str]] = field(default_factory=set)
    """Each stage or image that it starts from, mounts or copies from, with the path there."""
    files: set[str] = field(default_factory=set)
    """The files and folders of the context that it mounts or copies. `.` is all of it."""
    copies: set[str] = field(default_factory=set)
    """Those of them that it copies with the modes that they have in the context."""
    mounts_compiler_cache: bool = False

    @property
    def uses(self) -> set[str]:
        return {name for name, _ in self.takes}


def read_stages(dockerfile: str) -> list[Stage]:
    """The first has no name, and holds what comes before the first FROM."""
    stages = [Stage("", [])]
    for line, instruction in _instructions(dockerfile):
        keyword, flags, rest = parts(instruction)
        if keyword == "FROM":
            base, *alias = rest.lower().split() or [""]
            name = alias[-1] if alias else str(len(stages) - 1)
            stages.append(Stage(name, [], line, {(_DEFAULTED.sub(r"\1", base), "/")}))
        stage = stages[-1]
        stage.instructions.append(instruction)
        if keyword == "RUN":
            for mount in (value for flag, value in flags if flag == "mount"):
                _add_mount(stage, mount)
        elif keyword in ("COPY", "ADD"):
            _add_copy(stage, dict(flags), rest.partition("\n")[0])
    return stages


def replace_stages(dockerfile: str, stages: Sequence[Stage], texts: Mapping[str, str]) -> str:
    lines = dockerfile.split("\n")
    ends = [*(stage.line for stage in stages[1:]), len(lines)]
    return "\n".join(
        texts.get(stage.name) or "\n".join(lines[stage.line : end])
        for stage, end in zip(stages, ends, strict=True)
        if stage.line < end
    )


def without_network(dockerfile: str, names: Collection[str]) -> str:
    """Give `--network=none` to each RUN of some stages, unless it chooses a network itself."""
    lines = dockerfile.split("\n")
    stages = read_stages(dockerfile)
    for line, instruction in _instructions(dockerfile):
        keyword, flags, _ = parts(instruction)
        stage = next(stage for stage in reversed(stages) if stage.line <= line)
        if keyword == "RUN" and stage.name in names and "network" not in dict(flags):
            lines[line] = re.sub(r"(?i)RUN", "RUN --network=none", lines[line], count=1)
    return "\n".join(lines)


def _instructions(dockerfile: str) -> Iterator[tuple[int, str]]:
    """Where each begins, and its text: one line without comments, then its here-documents."""
    lines = enumerate(dockerfile.split("\n"))
    pending = ""
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not pending:
            first = number
        pending += line.rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
            continue
        if pending.split()[0].upper() in ("RUN", "COPY", "ADD"):
            for end in _HEREDOC.findall(_QUOTED.sub("''", pending)):
                pending += _until(end, lines)
        yield first, pending.strip()
        pending = ""


def _until(end: str, lines: Iterator[tuple[int, str]]) -> str:
    body = ""
    for _, line in lines:
        body += f"\n{line}"
        if line.lstrip("\t") == end:
            break
    return body


def parts(instruction: str) -> tuple[str, list[tuple[str, str]], str]:
    """Its keyword, its flags, and the rest."""
    keyword = instruction.split(maxsplit=1)[0]
    flags = []
    at = len(keyword)
    while flag := _FLAGS.match(instruction, at):
        flags.append((flag[1], "".join(shlex.split(flag[2] or ""))))
        at = flag.end()
    return keyword.upper(), flags, instruction[at:].strip()


def mount_options(mount: str) -> dict[str, str]:
    return dict(option.partition("=")[::2] for option in next(csv.reader([mount])))


def _add_mount(stage: Stage, mount: str) -> None:
    options = mount_options(mount)
    source = _in_context(options.get("source") or options.get("src") or ".")
    if "from" in options:
        stage.takes.add((options["from"].lower(), f"/{source}"))
    elif options.get("type", "bind") == "bind":
        stage.files.add(source)
    elif options["type"] == "cache" and options.get("target") == "/ccache":
        stage.mounts_compiler_cache = True


def _add_copy(stage: Stage, flags: dict[str, str], paths: str) -> None:
    sources = ["".join(found) for found in re.findall(r'"([^"]*)"|([^\s\[\],]+)', paths)[:-1]]
    if "from" in flags:
        stage.takes |= {(flags["from"].lower(), f"/{_in_context(path)}") for path in sources}
        return
    for path in sources:
        if re.match(r"\w+://|git@", path):
            message = f"the stage {stage.name} downloads {path}, which the lock does not pin"
            raise BadInput(message, "Make it a source, or a file of the workspace.")
        if _in_context(path) == ".":
            message = f"the stage {stage.name} copies the whole context, which is not the workspace"
            raise BadInput(message, "Name the files or folders to copy.")
        if not path.startswith("<<"):
            stage.files.add(_in_context(path))
            stage.copies |= set() if "chmod" in flags else {_in_context(path)}


def _in_context(path: str) -> str:
    """As in Docker, no path leads out of the context."""
    return posixpath.normpath(f"/{path.lstrip('/')}").lstrip("/") or "."
