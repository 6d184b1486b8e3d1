"""Whether a step failed for want of memory or disk.

A compiler quotes source code, which may mention either. So only the words in which a tool reports
its own end count, and never a diagnostic about a line of code.
"""

import re
from collections.abc import Iterator, Sequence

_LAST_LINES = 400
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
_DISK_FULL = re.compile(r"(: |\[Errno 28\] )[Nn]o space left on device($|: | \(os error 28\))")


def ran_out_of_memory(error: str, lines: Sequence[str]) -> bool:
    """`error` is BuildKit's, which quotes the step's command before it says how that ended."""
    killed = error.endswith(("exit code: 137", "cannot allocate memory"))
    return killed or any(map(_KILLED.search, _reports(lines)))


def filled_the_disk(error: str, lines: Sequence[str]) -> bool:
    return error.endswith("no space left on device") or any(map(_DISK_FULL.search, _reports(lines)))


def _reports(lines: Sequence[str]) -> Iterator[str]:
    return (line for line in lines[-_LAST_LINES:] if not _ABOUT_CODE.match(line))
