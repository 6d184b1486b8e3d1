"""Parses a Dockerfile into stages, with what each takes from other stages and the context."""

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
# Matches `${TRIMMED_BASE:-STAGE}`, which counts as STAGE. The value that `imgbuild build` gives
# that argument is made from the same stages.
_TRIMMED_BASE = re.compile(r"^\$\{trimmed_base:-(.+)\}$")
_HEREDOC = re.compile(r"""(?<!\S)\d*<<-?["']?([\w.-]+)""")


@dataclass
class Stage:
    """One FROM section of a Dockerfile."""

    name: str
    instructions: list[str]
    line: int = 0
    """The index of its first line."""
    takes: set[tuple[str, str]] = field(default_factory=set)
    """Each stage or image that it starts from, mounts or copies from, with the path there."""
    files: set[str] = field(default_factory=set)
    """The files and folders of the context that it mounts or copies. `.` is all of it."""
    copies: set[str] = field(default_factory=set)
    """The `files` that it copies without --chmod, so that their modes in the context matter."""
    mounts_compiler_cache: bool = False

    @property
    def uses(self) -> set[str]:
        """The names of the stages and images that it takes anything from."""
        return {name for name, _ in self.takes}


def read_stages(dockerfile: str) -> list[Stage]:
    """Return the stages. The first has no name, and holds what comes before the first FROM."""
    stages = [Stage("", [])]
    for line, instruction in _instructions(dockerfile):
        keyword, flags, rest = parts(instruction)
        if keyword == "FROM":
            base, *alias = rest.lower().split() or [""]
            name = alias[-1] if alias else str(len(stages) - 1)
            stages.append(Stage(name, [], line, {(_TRIMMED_BASE.sub(r"\1", base), "/")}))
        stage = stages[-1]
        stage.instructions.append(instruction)
        if keyword == "RUN":
            for mount in (value for flag, value in flags if flag == "mount"):
                _add_mount(stage, mount)
        elif keyword in ("COPY", "ADD"):
            _add_copy(stage, dict(flags), rest.partition("\n")[0])
    return stages


def replace_stages(dockerfile: str, stages: Sequence[Stage], texts: Mapping[str, str]) -> str:
    """Return the Dockerfile with the text of some stages replaced, by name."""
    lines = dockerfile.split("\n")
    ends = [*(stage.line for stage in stages[1:]), len(lines)]
    return "\n".join(
        texts.get(stage.name) or "\n".join(lines[stage.line : end])
        for stage, end in zip(stages, ends, strict=True)
        if stage.line < end
    )


def without_network(dockerfile: str, names: Collection[str]) -> str:
    """Return the Dockerfile with `--network=none` on each RUN of some stages.

    A RUN that chooses a network itself is left as it is.
    """
    lines = dockerfile.split("\n")
    stages = read_stages(dockerfile)
    for line, instruction in _instructions(dockerfile):
        keyword, flags, _ = parts(instruction)
        stage = next(stage for stage in reversed(stages) if stage.line <= line)
        if keyword == "RUN" and stage.name in names and "network" not in dict(flags):
            lines[line] = re.sub(r"(?i)RUN", "RUN --network=none", lines[line], count=1)
    return "\n".join(lines)


def _instructions(dockerfile: str) -> Iterator[tuple[int, str]]:
    """Yield the index of each instruction's first line, and its text.

    The text is one line without comments, followed by any here-documents.
    """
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
                pending += _heredoc_body(end, lines)
        yield first, pending.strip()
        pending = ""


def _heredoc_body(end: str, lines: Iterator[tuple[int, str]]) -> str:
    """Consume and return the lines of a here-document, with its end marker."""
    body = ""
    for _, line in lines:
        body += f"\n{line}"
        if line.lstrip("\t") == end:
            break
    return body


def parts(instruction: str) -> tuple[str, list[tuple[str, str]], str]:
    """Split an instruction into its keyword, its flags, and the rest."""
    keyword = instruction.split(maxsplit=1)[0]
    flags = []
    position = len(keyword)
    while flag := _FLAGS.match(instruction, position):
        value = flag[2] or ""
        is_quoted = re.search(r"""["'\\]""", value)  # shlex is slow, and few values need it.
        flags.append((flag[1], "".join(shlex.split(value)) if is_quoted else value))
        position = flag.end()
    return keyword.upper(), flags, instruction[position:].strip()


def mount_options(mount: str) -> dict[str, str]:
    """Parse the value of a --mount flag, which is a row of CSV."""
    return dict(option.partition("=")[::2] for option in next(csv.reader([mount])))


def _add_mount(stage: Stage, mount: str) -> None:
    """Note in a stage what one of its mounts uses."""
    options = mount_options(mount)
    source = _context_path(options.get("source") or options.get("src") or ".")
    if "from" in options:
        stage.takes.add((options["from"].lower(), f"/{source}"))
    elif options.get("type", "bind") == "bind":
        stage.files.add(source)
    elif options["type"] == "cache" and options.get("target") == "/ccache":
        stage.mounts_compiler_cache = True


def _add_copy(stage: Stage, flags: dict[str, str], paths: str) -> None:
    """Note in a stage what a COPY or ADD uses. Raise for a URL, or for the whole context."""
    sources = ["".join(groups) for groups in re.findall(r'"([^"]*)"|([^\s\[\],]+)', paths)[:-1]]
    if "from" in flags:
        stage.takes |= {(flags["from"].lower(), f"/{_context_path(path)}") for path in sources}
        return
    for path in sources:
        if re.match(r"\w+://|git@", path):
            message = f"the stage {stage.name} downloads {path}, which the lock does not pin"
            raise BadInput(message, "Make it a source, or a file of the workspace.")
        if _context_path(path) == ".":
            message = f"the stage {stage.name} copies the whole context, which is not the workspace"
            raise BadInput(message, "Name the files or folders to copy.")
        if not path.startswith("<<"):
            stage.files.add(_context_path(path))
            stage.copies |= set() if "chmod" in flags else {_context_path(path)}


def _context_path(path: str) -> str:
    """Return a normalised path in the context. As in Docker, `..` cannot lead out of it."""
    return posixpath.normpath(f"/{path.lstrip('/')}").lstrip("/") or "."
