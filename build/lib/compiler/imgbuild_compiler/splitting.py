"""Splits a command that does several things into units, since only a unit can be cached."""

import re
from pathlib import Path

from .command import Command

_TAKES_A_VALUE = ("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")
_LINKER_TAKES_A_VALUE = ("-L", "-l", "-Xlinker")
FOR_THE_LINKER = r"-[Ll].+|-Wl,.+|[^-@].*\.(o|a|so[.0-9]*)"
# Flags that are known to give the same code in one command and in two. Others may not: -x applies
# to the files after it, and --coverage and -gsplit-dwarf name their files after the output.
_SAME_WHEN_SPLIT = (
    r"-([DUI].+|isystem.+|O\w*|W[\w=+-]*|w|pedantic.*|std=.+|m.+|g[0-3]?|pthread|pipe"
    r"|shared|s|rdynamic|static-lib(gcc|stdc\+\+)"
    r"|f(no-.+|PIC|pic|visibility.*|openmp|abi-version=.+|diagnostics-color.*|permissive|exceptions"
    r"|rtti|wrapv|fast-math|unroll-loops|strict-aliasing|stack-protector.*|(function|data)-sections))"
)


def one_command_per_source(command: Command) -> list[Command]:
    """Split `cc -c a.c b.c`. Any other command is returned alone."""
    names_a_file = command.named_output or command.named_depfile or command.has_unusual_files
    if not command.compiles_only or len(command.sources) < 2 or names_a_file:
        return [command]
    flags = [*command.flags, *(["-MD"] if command.wants_depfile else []), *command.depfile_flags]
    return [command.with_arguments(*flags, source) for source in command.sources]


def compiles_and_link(command: Command, scratch: Path) -> list[Command]:
    """Split `g++ -shared a.cc -o a.so` as gcc itself does. Any other command is returned alone.

    Programs are not split, since most that are built in one command are tests of the compiler.
    """
    uses_depfile = command.wants_depfile or command.named_depfile or command.depfile_flags
    if command.is_nvcc or "-shared" not in command.flags or uses_depfile:
        return [command]
    compile_flags = []
    words = iter(command.flags)
    for word in words:
        if word in _TAKES_A_VALUE:
            compile_flags += [word, next(words, "")]
        elif word in _LINKER_TAKES_A_VALUE:
            next(words, "")
        elif re.fullmatch(_SAME_WHEN_SPLIT, word):
            compile_flags.append(word)
        elif not re.fullmatch(FOR_THE_LINKER, word):
            return [command]
    # The linker writes the name of an assembler file's object into the library. And a source that
    # is named twice may once be the value of an option.
    if any(s.endswith(".S") or command.arguments.count(s) > 1 for s in command.sources):
        return [command]

    objects = {source: f"{scratch}/{number}.o" for number, source in enumerate(command.sources)}
    units = [
        command.with_arguments(*compile_flags, "-c", source, "-o", file)
        for source, file in objects.items()
    ]
    return [*units, command.with_arguments(*(objects.get(w, w) for w in command.arguments))]
