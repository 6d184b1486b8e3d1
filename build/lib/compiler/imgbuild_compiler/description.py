"""Describes all that decides a unit's object, apart from the source and its headers."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from . import process
from .command import Command, parse
from .header_names import possible_names
from .memo import Uncacheable, digest, file_digest, remembered, stamps_of
from .nvcc_plan import Plan
from .process import Environment
from .state import State

_VARIABLES = ("SOURCE_DATE_EPOCH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_NVCC_TOOLS = ("nvcc.real", "cudafe++", "ptxas", "fatbinary")
# The code that nvcc generates includes these, after the dependency file is written.
_NVCC_LATE_HEADERS = ("crt/host_runtime.h", "fatbinary_section.h")
# These options read files that no dependency file names, or hide an output in a response file.
_HIDES_FILES = r"'-(specs|fplugin|fprofile-use|fauto-profile|fbranch-prob|fmodules|M|o')"
_RECORDS_THE_FOLDER = r" -(g[0-9a-z-]*|-?generate-line-info|-device-debug) "


class Description(NamedTuple):
    facts: tuple[str, ...]
    """The flags, what they mean, and the hashes of the tools."""
    search_path: tuple[str, ...]
    header_names: frozenset[str]
    """The names of headers that the command, and not a file, may spell."""


def describe(command: Command, plan: Plan | None, state: State) -> Description:
    """Return the description of a unit, or raise Uncacheable."""
    if not command.is_nvcc:
        compiler = _describe_gcc(command, state)
    elif plan:
        compiler = _describe_nvcc(command, plan, state)
    else:
        raise Uncacheable("nvcc refuses the command")
    variables = [command.environment.get(name, "") for name in _VARIABLES]
    return compiler._replace(facts=(*command.flags, *command.sources, *variables, *compiler.facts))


def _describe_gcc(command: Command, state: State) -> Description:
    """Run gcc on an empty file, to learn what its flags mean and which folders it searches."""
    flags = []
    header_names = {"stdc-predef.h"}
    words = iter(command.flags)
    for word in words:
        if word in ("-include", "-imacros"):  # Reading them could take seconds.
            header_names.add(next(words, ""))
        else:
            flags.append(word)
    empty = state.folder / f"empty{Path(command.sources[0]).suffix}"
    empty.touch()
    gcc = [command.compiler, *flags]
    output = process.output_of(
        [*gcc, "-E", "-v", str(empty), "-o", os.devnull], command.environment
    )
    output = (output or "").replace(str(empty), "").replace(f"'-o' '{os.devnull}'", "")

    search_list = re.search(r'(?ms)^#include ".*?^End of search list', output)
    cc1 = re.search(r"(?m)^ .*cc1.*", output)
    # With a response file, gcc moves some of cc1's flags to a temporary one. This line has all.
    options = "".join(re.findall(r"(?m)^COLLECT_GCC_OPTIONS=.*", output)[:1])
    assembler = process.output_of([*gcc, "-print-prog-name=as"], command.environment)
    if not (search_list and cc1 and assembler) or re.search(_HIDES_FILES, options):
        raise Uncacheable("the compiler's inputs are not all known")

    meaning = re.sub(r" @\S+", "", cc1[0]) + "\n" + options.replace("'", '"')
    tools = [command.compiler, cc1[0].split()[0].strip('"'), assembler.strip()]
    return Description(
        facts=(meaning, _digest_of_tools(tools, command.environment, state)),
        search_path=tuple(re.findall(r"(?m)^ (.+)", search_list[0])),
        header_names=frozenset(header_names | possible_names(meaning.replace('\\"', '"'))),
    )


def _describe_nvcc(command: Command, plan: Plan, state: State) -> Description:
    # Temporary names vary from run to run, and with several threads so may the order of the steps.
    steps = sorted(re.sub(r"tmpxft_[0-9a-f_]+(-[0-9]+)?", "", step.line) for step in plan.steps)
    facts = [*steps, *sorted(plan.messages)]
    if any(re.search(_RECORDS_THE_FOLDER, step) for step in steps):
        facts.append(command.folder)

    folder = Path(plan.variables.get("_HERE_", ""))
    tools = [folder / name for name in _NVCC_TOOLS]
    tools += sorted([*folder.glob("../nvvm/bin/*"), *folder.glob("../nvvm/libdevice/*")])
    existing = [command.compiler, *stamps_of(map(str, tools))]
    facts.append(_digest_of_tools(existing, command.environment, state))

    host = _describe_gcc(_host_command(command, plan, state), state)
    return Description(
        (*facts, *host.facts), host.search_path, host.header_names.union(_NVCC_LATE_HEADERS)
    )


def _host_command(command: Command, plan: Plan, state: State) -> Command:
    """Return the call of the host compiler with which nvcc reads the source."""
    writes_depfile = any(step.line.startswith("-- Filter Dependencies") for step in plan.steps)
    writes_output = any(step.value_of("-o") == command.output for step in reversed(plan.steps))
    if not writes_output or writes_depfile != command.wants_depfile:
        raise Uncacheable("an options file or a variable names an output")

    environment = {**command.environment, "PATH": plan.variables.get("PATH", "")}
    # The passes for the host and for each GPU search the same folders. Sorted, the host's is first.
    for step in sorted(step for step in plan.steps if " -E " in step.line or " -c " in step.line):
        program, *arguments = step.words
        if command.sources[0] in arguments and not step.needs_expansion:
            paths = process.find_programs(program, environment) or [program]
            host = parse(state.real_compiler(paths[0]), arguments, environment)
            if host.sources == command.sources:
                return host
    raise Uncacheable("nvcc's call of the host compiler is not understood")


def _digest_of_tools(programs: Iterable[str], environment: Environment, state: State) -> str:
    """Return one hash for the content of some programs and of their shared libraries."""

    def libraries_of(program: str) -> list[str]:
        listing = process.output_of(["ldd", program], environment)  # It fails for a script.
        return re.findall(r"=> (/.*) \(0x", listing or "")

    paths = [next(iter(process.find_programs(name, environment)), name) for name in programs]
    stamps = stamps_of(paths)
    if stamps.keys() != set(paths):
        raise Uncacheable("a tool of the compiler is not found")
    library_path = digest(os.fsencode(environment.get("LD_LIBRARY_PATH", "")))
    libraries = remembered(state.memos / f"libraries-{library_path}", libraries_of, stamps)
    stamps |= stamps_of(dict.fromkeys(path for paths in libraries.values() for path in paths))
    return digest(
        " ".join(remembered(state.memos / "tools", file_digest, stamps).values()).encode()
    )
