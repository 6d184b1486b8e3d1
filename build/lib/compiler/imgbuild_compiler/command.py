"""One call of a compiler, parsed."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .process import Environment
from .state import temporary_folder

SOURCE_SUFFIXES = (".c", ".C", ".S", ".cc", ".cpp", ".cxx", ".c++", ".cu")

_COMPILE_ONLY = ("-c", "-dc", "-dw", "--device-c", "--device-w")
_TAKES_ANY_WORD = re.compile(r"-include|-imacros|--pre-include|-X[a-z][^=]*[a-z]|--[^=]*-options")
_WRITES_DEPFILE = re.compile(r"-MM?D|--generate-.*dependencies-with-compile")
_OTHER_INPUT_OR_OUTPUT = re.compile(
    r"-|-[EMS]|-MM|-(Wp,-M|odir|-output-directory|-?keep|.*save-temps).*|-.*dryrun"
)


class Command(NamedTuple):
    compiler: str
    arguments: tuple[str, ...]
    environment: Environment
    flags: tuple[str, ...]
    """All arguments but the sources, the output, and the options of the dependency file."""
    sources: tuple[str, ...]
    named_output: str
    wants_depfile: bool
    named_depfile: str
    depfile_flags: tuple[str, ...]
    has_unusual_files: bool
    """It reads standard input, or writes something other than an object or a linked file."""

    @property
    def words(self) -> list[str]:
        return [self.compiler, *self.arguments]

    @property
    def folder(self) -> str:
        """The current folder as the shell spells it, with any links in it."""
        return self.environment.get("PWD") or str(Path.cwd())  # A shim is bash, which sets it.

    @property
    def is_nvcc(self) -> bool:
        return _is_nvcc(self.compiler)

    @property
    def compiles_only(self) -> bool:
        """Whether it stops before linking."""
        return any(flag in self.flags for flag in _COMPILE_ONLY)

    @property
    def flags_without_action(self) -> list[str]:
        return [flag for flag in self.flags if flag not in _COMPILE_ONLY]

    @property
    def is_unit(self) -> bool:
        """Whether it turns one source file into one object, and does nothing else."""
        return self.compiles_only and len(self.sources) == 1 and not self.has_unusual_files

    @property
    def output(self) -> str:
        if not self.named_output and self.compiles_only and len(self.sources) == 1:
            return f"{self.sources[0].rpartition('/')[2].rpartition('.')[0]}.o"
        return self.named_output

    @property
    def depfile(self) -> Path:
        return (
            Path(self.named_depfile) if self.named_depfile else Path(self.output).with_suffix(".d")
        )

    @property
    def source_path(self) -> str:
        """The current folder and the first source, joined only to be searched for a name."""
        return f"{self.folder}/{''.join(self.sources[:1])}"

    @property
    def unit_name(self) -> str:
        """The path of the source, or else of the output. It is the same on every machine."""
        file = self.sources[0] if self.sources else self.output or "a.out"
        path = os.path.normpath(Path.cwd() / file)
        temporary = re.escape(temporary_folder(self.environment))
        path = re.sub(f"^({temporary}|/tmp)/[^/]+/", "temporary/", path)
        return path.removeprefix("/src/").removeprefix("/").replace("\t", " ")

    def with_arguments(self, *arguments: str) -> "Command":
        return parse(self.compiler, arguments, self.environment)


def parse(compiler: str, arguments: Sequence[str], environment: Environment) -> Command:
    """Sort the arguments of gcc or nvcc by what they are for."""
    flags: list[str] = []
    sources: list[str] = []
    depfile_flags: list[str] = []
    output = depfile = ""
    wants_depfile = has_unusual_files = False
    words = iter(arguments)
    for word in words:
        option, _, value = word.partition("=")
        if option in ("-o", "--output-file"):
            output = value or next(words, "")
        elif option in ("-MF", "--dependency-output"):
            depfile = value or next(words, "")
        elif word.startswith("-MF"):
            depfile = word.removeprefix("-MF")
        elif _WRITES_DEPFILE.fullmatch(word):
            wants_depfile = True
        elif word in ("-MT", "-MQ"):
            depfile_flags += [word, next(words, "")]
        elif word == "-MP" or word.startswith(("-MT", "-MQ")):
            depfile_flags.append(word)
        elif _TAKES_ANY_WORD.fullmatch(word):
            flags += [word, next(words, "")]
        elif _OTHER_INPUT_OR_OUTPUT.fullmatch(word):
            has_unusual_files = True
            flags.append(word)
        elif word.startswith("-o") and not _is_nvcc(compiler):  # nvcc has -optf and others.
            output = word.removeprefix("-o")
        elif word.endswith(SOURCE_SUFFIXES) and word[0] not in "-@" and Path(word).is_file():
            sources.append(word)
        else:
            flags.append("-c" if word == "--compile" else word)
    return Command(
        compiler=compiler,
        arguments=tuple(arguments),
        environment=environment,
        flags=tuple(flags),
        sources=tuple(sources),
        named_output=output,
        wants_depfile=wants_depfile,
        named_depfile=depfile,
        depfile_flags=tuple(depfile_flags),
        has_unusual_files=has_unusual_files,
    )


def _is_nvcc(compiler: str) -> bool:
    return compiler.endswith(("/nvcc", "/nvcc.real"))
