"""Compiles one unit through ccache, and accepts only the hits that are proven right.

ccache alone can be stale: its direct mode misses a new header that shadows an old one, and its
preprocessor mode misses nvcc's host code. So each real compile leaves a marker, an empty file named
by the hash of the command, the tools, the headers and the object. A hit needs that marker.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from . import process
from .command import Command
from .description import Description, describe
from .headers import digest_of_headers
from .memo import Uncacheable, digest, file_clock, file_digest
from .nvcc_plan import Plan
from .state import State, append_line


class Outcome(NamedTuple):
    status: int
    is_cached: bool = False


def is_available(command: Command, state: State) -> bool:
    return state.ccache.exists() and not command.environment.get("CCACHE_DISABLE")


def compile_plainly(command: Command, extra_flags: Sequence[str] = ()) -> Outcome:
    words = [command.compiler, *extra_flags, *command.arguments]
    return Outcome(process.run(words, command.environment))


def compile_unit(
    command: Command, plan: Plan | None, state: State, scratch: Path, extra_flags: Sequence[str]
) -> Outcome:
    """Fetch or compile an object. `scratch` is a folder that no other process uses."""
    try:
        if Path(command.output).exists() and not Path(command.output).is_file():
            raise Uncacheable("the output is a device, such as /dev/null")
        description = describe(command, plan, state)
        outcome = _CachedUnit(command, description, state, scratch, extra_flags).fetch_or_compile()
    except (Uncacheable, OSError):
        outcome = compile_plainly(command, extra_flags)
    if outcome.status == 0:
        append_line(state.results, "cached" if outcome.is_cached else "compiled")
    return outcome


class _CachedUnit(NamedTuple):
    command: Command
    description: Description
    state: State
    scratch: Path
    extra_flags: Sequence[str]

    def fetch_or_compile(self) -> Outcome:
        """Try the unit's key, then a second key, and then make ccache compile.

        The second key is for a stale hit. It lets both variants of a unit stay in the cache.
        """
        first_key = digest(os.fsencode("\0".join([*self.extra_flags, *self.description.facts])))
        key = first_key
        for must_compile in (False, False, True):
            began = file_clock()
            if status := self._run_ccache(key, must_compile):
                return self._finish(Outcome(status))
            marker = self._marker(first_key, began)
            statistics = (self.scratch / "statistics").read_text("utf-8", "replace")
            is_hit = "_cache_hit\n" in statistics
            if not is_hit or (marker and marker.exists()):
                if marker:
                    marker.parent.mkdir(exist_ok=True)
                    marker.touch()  # Also on a hit, since stage.py keeps what was used.
                return self._finish(Outcome(0, is_hit))
            key += marker.name if marker else ""
        raise Uncacheable("ccache does not compile when it is told to")

    def _run_ccache(self, key: str, must_compile: bool) -> int:
        command, scratch = self.command, self.scratch
        environment = {
            name: value
            for name, value in command.environment.items()
            if not name.startswith("CCACHE_")
        }
        sloppiness = "include_file_ctime,include_file_mtime"  # The marker checks these itself.
        if environment.get("SOURCE_DATE_EPOCH"):
            sloppiness += ",time_macros"
        environment |= {
            "CCACHE_CONFIGPATH": os.devnull,
            "CCACHE_DIR": str(self.state.cache),
            "CCACHE_MAXSIZE": "20G",
            "CCACHE_DEPEND": "1",
            "CCACHE_NOINODECACHE": "1",
            "CCACHE_COMPILERCHECK": f"string:{key}",
            "CCACHE_SLOPPINESS": sloppiness,
            "CCACHE_STATSLOG": str(scratch / "statistics"),
        }
        if command.is_nvcc:
            environment["CCACHE_COMPILERTYPE"] = "nvcc"
        if must_compile:
            environment["CCACHE_RECACHE"] = "1"

        for name in ("statistics", "depfile"):
            (scratch / name).unlink(missing_ok=True)
        words = [str(self.state.ccache), command.compiler, *self.extra_flags, *command.flags]
        # -MD, since -MMD would leave out the system's headers.
        words += ["-MD", "-MF", str(scratch / "depfile"), *command.depfile_flags]
        words += [command.sources[0], "-o", command.output]
        with (scratch / "stdout").open("wb") as stdout, (scratch / "stderr").open("wb") as stderr:
            return process.run(words, environment, stdout=stdout.fileno(), stderr=stderr.fileno())

    def _marker(self, key: str, began: int) -> Path | None:
        """Return the marker of the object that was just written, or None if it may have none."""
        depfile = self.scratch / "depfile"
        try:
            headers = digest_of_headers(depfile, self.description, self.state.memos, began)
            name = digest(f"{key} {headers} {file_digest(self.command.output)}".encode())
        except (Uncacheable, OSError):
            return None
        return self.state.cache / "markers" / name

    def _finish(self, outcome: Outcome) -> Outcome:
        """Pass on the messages and the dependency file of the last attempt."""
        if outcome.status == 0 and self.command.wants_depfile:
            self.command.depfile.write_bytes((self.scratch / "depfile").read_bytes())
        for name, stream in (("stdout", sys.stdout.buffer), ("stderr", sys.stderr.buffer)):
            with (self.scratch / name).open("rb") as file:
                while block := file.read(1 << 20):
                    stream.write(block)
            stream.flush()
        return outcome
