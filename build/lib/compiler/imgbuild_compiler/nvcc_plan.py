"""The steps that nvcc would take for a command. This is the only reader of `nvcc --dryrun`.

The plan shows what a command does however that is spelled: in arguments, options files, variables
or nvcc's profile.
"""

import re
from typing import NamedTuple

from . import process
from .command import Command

_QUOTED = r"""\\.|"(?:[^"\\]|\\.)*"|'[^']*'"""
_SHELL_WORD = re.compile(rf"""(?:[^\s"'\\]+|{_QUOTED})+""")
_QUOTED_PART = re.compile(_QUOTED)
_OUTPUT_OF_A_THREAD = re.compile(r" > [^>]*_stdout 2>[^>]*$")
_KIND_BY_PREFIX = {"sm": "elf", "compute": "ptx", "lto": "nvvm"}


class Step(NamedTuple):
    line: str
    """A command for the shell."""

    @property
    def program(self) -> str:
        return _unquoted(self.line.partition(" ")[0]).rpartition("/")[2]

    @property
    def words(self) -> list[str]:
        """The words without their quotes. Nothing in them is expanded."""
        return [_unquoted(word) for word in _SHELL_WORD.findall(self.line)]

    @property
    def needs_expansion(self) -> bool:
        """Whether the shell would put a variable, file names or a command's output into it."""
        unescaped = re.sub(r"\\.", "", self.line)
        unquoted = _QUOTED_PART.sub("", self.line)
        return bool(re.search(r"[$`]", unescaped) or re.search(r"[*?\[;&|<>(]| ~", unquoted))

    def value_of(self, option: str) -> str:
        """Return the word after an option, or an empty string."""
        words = self.words
        return words[words.index(option) + 1] if option in words[:-1] else ""


class Image(NamedTuple):
    """One piece of device code in a fat binary."""

    kind: str
    """elf for machine code, ptx, or nvvm for link-time optimisation."""
    arch: str
    """Such as 121a."""
    file: str
    is_from_device_link: bool


class Plan(NamedTuple):
    variables: dict[str, str]
    steps: tuple[Step, ...]
    messages: tuple[str, ...]

    def steps_of(self, program: str) -> list[Step]:
        return [step for step in self.steps if step.program == program]

    @property
    def images(self) -> list[Image]:
        return [
            _image(word, "-link" in step.words)
            for step in self.steps_of("fatbinary")
            for word in step.words
            if word.startswith("--image")
        ]

    @property
    def targets(self) -> str:
        """The code that goes into the output, as in compute_80,sm_80."""
        prefixes = {kind: prefix for prefix, kind in _KIND_BY_PREFIX.items()}
        images = (image for image in self.images if image.kind in prefixes)
        return ",".join(sorted({f"{prefixes[image.kind]}_{image.arch}" for image in images}))


def read_plan(command: Command) -> Plan | None:
    """Return nvcc's plan for a command, or None if nvcc refuses the command."""
    words = [command.compiler, "--dryrun", *command.arguments]
    output = process.output_of(words, command.environment)
    if output is None:
        return None
    variables = {}
    steps = []
    messages = []
    for line in output.split("\n"):
        if not line.startswith("#$ "):
            messages.append(line)
        elif assignment := re.match(r"#\$ (\w+)=(.*)", line):
            variables[assignment[1]] = assignment[2]
        elif not line.startswith("#$ rm "):
            steps.append(Step(_OUTPUT_OF_A_THREAD.sub("", line.removeprefix("#$ "))))
    return Plan(variables, tuple(steps), tuple(messages))


def _image(option: str, is_from_device_link: bool) -> Image:
    """Read --image3=kind=elf,sm=80,file=F, or an older nvcc's --image=profile=sm_80,file=F."""
    settings, _, file = option.partition("=")[2].partition(",file=")
    fields = dict(re.findall(r"(\w+)=(\w+)", settings))
    prefix, _, arch = fields.get("profile", "").partition("_")
    kind = fields.get("kind") or _KIND_BY_PREFIX.get(prefix, "")
    return Image(kind, fields.get("sm", arch), file, is_from_device_link)


def _unquoted(word: str) -> str:
    return _QUOTED_PART.sub(_content_of_quotes, word)


def _content_of_quotes(match: re.Match[str]) -> str:
    text = match[0]
    if text[0] == "\\":
        return text[1]
    return re.sub(r'\\([$`"\\])', r"\1", text[1:-1]) if text[0] == '"' else text[1:-1]
