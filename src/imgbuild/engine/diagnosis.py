"""Finds why a step failed, from its output.

A compiler quotes source code, which may contain any text. So only a tool's own exit message is
matched, and never a diagnostic about a line of code.
"""

import re
from collections.abc import Iterator, Sequence

from imgbuild.core.disk import FULL_DISK_WORDS
from imgbuild.recipe.stage_name import StageName

_LAST_LINES = 400
_LONGEST_REPORT = 40
_ABOUT_CODE = re.compile(r"\s*\d* \| |\S+(:\d+(:\d+)?|\(\d+\)): (error|warning|note|remark)\b")
_KILLED = re.compile(
    "|".join(
        (
            r"^Killed$|^\S.*: +\d+ Killed\b",  # The shell.
            r"^\S+: .*(Killed signal terminated program|: Killed( \(program \S+\))?$)",
            r"^\S.*(died due to|terminated with|killed by) signal 9\b",
            r"^FAILED: \[code=137\]|^\S+: \*\*\* .* (Error 137|Killed)$",
            r"\(signal: 9, SIGKILL: kill\)$|^\S.*: signal: killed$",
            r"died with <Signals.SIGKILL: 9>\.$|failed with exit (code|status) (-9|137)$",
            r"^\S+: out of memory allocating|^virtual memory exhausted|^MemoryError$",
            r"^terminate called after throwing an instance of 'std::bad_alloc'",
            r"^\S.*(?i:error|fatal) *: (?i:out of memory|memory allocation failure)$",
            r"^\S.*(: |\[Errno 12\] )(Cannot allocate memory|memory exhausted)$",
            r"^memory allocation of \d+ bytes failed",
        )
    )
)
_DISK_FULL = re.compile(rf"(: |\[Errno \d+\] ){FULL_DISK_WORDS}($|: | \(os error \d+\))")
_CAUSE = re.compile(
    r"(?i:\b(fatal )?error( \w+\d+)? ?:)|CMake Error|"
    r"undefined reference|^E: |\w+(Error|Exception)\b.*:"
    r"|(: not found|: command not found|\*\*\* .*Stop\.)$"
)
_TRACEBACK = "Traceback (most recent call last):"
_NO_NETWORK = re.compile(
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable"
    r"|Could(n't| not) resolve (host|proxy)|unable to resolve host|Failed to establish a new conn"
)
_NO_HEADER = re.compile(r"fatal error: (\S+): No such file or directory")
_NO_OUTPUT = re.compile(r"^error: the build of (\S+) succeeds but does not produce ")
_WRONG_TARGET = "error: the gate 'arch' would refuse this build"
_NO_MODULE = re.compile(r"No module named '?(\w+)")
_NO_PROGRAM = re.compile(
    r"No such file or directory: '([\w+-]+)'$|([\w+-]+): (?:command )?not found$"
    r"|command '([\w+-]+)' failed: No such file|(?i:cannot find (\w+) executable)"
)


def cause(output: Sequence[str]) -> str:
    """Return the first real error with the lines after it, or else the end of the output."""
    lines = [line for line in output if line.strip()]
    real = (i for i, line in enumerate(lines) if _CAUSE.search(line) and "arning" not in line)
    # Tools also print errors that they recover from, so ninja's FAILED line has priority.
    failed = next((i for i, line in enumerate(lines) if line.startswith("FAILED: ")), 0)
    first = next((index for index in real if index >= failed), None)
    if first is None:
        shown = lines[-6:]
    elif all(line.startswith(("error: ", "-> ")) for line in lines[first:]):
        shown = lines[first : first + _LONGEST_REPORT]  # One of our scripts lists its findings.
    elif _TRACEBACK in lines[failed:first] and _ends_in_a_traceback(lines):
        shown = _last_exception(lines)
    else:
        shown = lines[first : first + 4]
    return "\n".join(line[:400] for line in shown)


def advice(stage: str, output: Sequence[str]) -> str:
    """Return what to set, if the output shows that a build needs something undeclared."""
    newest_first = list(_reports(output))[::-1]
    is_sdist = bool(StageName(stage).sdist)
    packages = "python.build_packages" if is_sdist else "build.requires"
    if any(line.startswith(_WRONG_TARGET) for line in output):
        return (
            "Compile it for 'cuda_arch'. If the project never runs that code on this GPU, "
            "name its target in 'build.excused.targets'."
        )
    if any(map(_NO_NETWORK.search, newest_first)):
        if is_sdist:
            return "Builds have no network. To patch the download out, make this package a source."
        return "Builds have no network. Patch the download out, or turn it off in 'build.env'."
    if match := next(filter(None, map(_NO_HEADER.search, output)), None):
        return f"If {match[1]} is a system header, add its -dev package to 'apt.build'."
    if match := next(filter(None, map(_NO_OUTPUT.search, newest_first[:20])), None):
        return f"If this version does not make it, correct 'sources.{match[1]}.build.outputs'."
    if match := next(filter(None, map(_NO_MODULE.search, newest_first[:20])), None):
        return f"If the build needs {match[1]}, add its package to '{packages}'."
    if match := next(filter(None, map(_NO_PROGRAM.search, newest_first[:20])), None):
        program = "".join(match.groups("")).lower()
        return f"If the build needs {program}, add it to '{packages}' or 'apt.build'."
    return ""


def _ends_in_a_traceback(lines: Sequence[str]) -> bool:
    return not any(line.startswith("error: ") for line in lines[_last_traceback(lines) :])


def _last_traceback(lines: Sequence[str]) -> int:
    return max(index for index, line in enumerate(lines) if line == _TRACEBACK)


def _last_exception(lines: Sequence[str]) -> list[str]:
    """Return the last Python exception, the fatal one, with the project's own source line."""
    rest = lines[_last_traceback(lines) + 1 :]
    at = next((index for index, line in enumerate(rest) if not line.startswith(" ")), len(rest))
    own = [line.strip() for line in rest[:at] if re.match(r'  File "(/src/|<string>|\w)', line)]
    return [*own[-1:], *rest[at : at + 3]]


def ran_out_of_memory(error: str, lines: Sequence[str]) -> bool:
    """`error` is BuildKit's message, which quotes the step's command before its exit status."""
    killed = error.endswith(("exit code: 137", "cannot allocate memory"))
    return killed or any(map(_KILLED.search, _reports(lines)))


def filled_the_disk(error: str, lines: Sequence[str]) -> bool:
    is_own_error = bool(re.search(f"{FULL_DISK_WORDS}$", error))
    return is_own_error or any(map(_DISK_FULL.search, _reports(lines)))


def _reports(lines: Sequence[str]) -> Iterator[str]:
    """Yield the last lines, without those that quote or discuss source code."""
    return (line for line in lines[-_LAST_LINES:] if not _ABOUT_CODE.match(line))
