"""Runs one command that a build gave to gcc, nvcc or ccache."""

import os
import re
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import cache, leaving_out, process, seeds, splitting, steps, stubs
from .command import Command, parse
from .gpu_code import CannotRetarget
from .nvcc_plan import Plan, read_plan
from .profile import Clocks, report_unit
from .retarget import retarget
from .state import State

IN_COMPILER = "IMGBUILD_IN_COMPILER"
"""Set for all that a compiler starts, since nvcc calls gcc through the PATH."""
FROM_QUEUE = "IMGBUILD_FROM_QUEUE"
"""Set for a unit of a worker's share when its turn has come."""

_DEBUG_FLAG = r"[ ,=](-g([1-3]|gdb[1-3]?|dwarf[-0-9]*)?|--debug)[ ,]"
_CMAKE_PROBE = r"/CMakeFiles/(CMakeScratch|CMakeTmp|[0-9][^/]*/CompilerId\w+)/"


def main(state_folder: str, compiler: str = "--help", *arguments: str) -> int:
    began = Clocks.at_process_start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # No traceback.
    state = State(Path(state_folder))
    environment = process.build_environment()
    if compiler.startswith("-"):  # As in `ccache --show-stats`.
        environment["CCACHE_DIR"] = str(state.cache)
        return process.run([str(state.ccache), compiler, *arguments], environment)

    compiler = next(iter(process.find_programs(compiler, environment)), compiler)
    compiler = state.real_compiler(compiler)
    _note_native_cpu(map(_with_response_file, arguments), state)
    is_another_shim = compiler.startswith(f"{state.folder}/")  # As in `ccache ccache gcc`.
    if environment.get(IN_COMPILER) or is_another_shim:
        return process.run([compiler, *arguments], environment)

    if state.steps.is_dir() and Path(compiler).name in steps.EDITORS + steps.READERS:
        steps.record_tool(compiler, arguments, state)
        return process.run([compiler, *arguments], environment | {IN_COMPILER: "1"})

    command = parse(compiler, arguments, environment | {IN_COMPILER: "1"})
    with _scratch_folder(state) as scratch:
        parts = splitting.one_command_per_source(command)
        if len(parts) == 1 and cache.is_available(command, state):
            parts = splitting.compiles_and_link(command, scratch)
        for part in parts:
            if status := _run(_with_repeatable_debug_information(part), state, scratch, began):
                return status
            began = Clocks.now()
    return 0


def _run(command: Command, state: State, scratch: Path, began: Clocks) -> int:
    """Retarget a command, leave it out or compile it, and report it."""
    mark = stubs.mark_of(command)
    if state.not_needed.exists() and mark in state.not_needed.read_text():
        return steps.leave_out(command, mark, scratch)

    plan = read_plan(command) if command.is_nvcc else None
    step = steps.Step(command, plan, mark, state, scratch)
    reason = ""
    if plan:
        _note_native_cpu((one.line for one in plan.steps), state)
    if plan and state.retarget.exists():
        try:
            command, plan = retarget(command, plan, state.retarget.read_text(), state.folder)
        except CannotRetarget as obstacle:
            reason = str(obstacle)
    targets = plan.targets if plan else ""

    is_marked = False
    if state.left_out.exists():
        is_marked = leaving_out.record_targets(command, mark, targets, state)
        if state.steps.is_dir():
            if not _is_cmake_probe(command) and step.record():
                return 0
        elif leaving_out.may_be_left_out(command):
            return leaving_out.only_preprocess(command, mark, state)
    elif (
        state.share.exists()
        and not command.environment.get(FROM_QUEUE)
        and leaving_out.may_be_left_out(command)
        and leaving_out.postpone_for_share(command, state)
    ):
        return stubs.write_stub(command)

    status, is_cached = _compile_with_seed(command, plan, state, scratch)
    if status == 0:
        if is_marked:
            leaving_out.mark_linked_file(command, mark)
        report_unit(command, state, began, is_cached=is_cached, targets=targets, reason=reason)
    return status


def _is_cmake_probe(command: Command) -> bool:
    return bool(re.search(_CMAKE_PROBE, command.source_path))


def _compile_with_seed(
    command: Command, plan: Plan | None, state: State, scratch: Path
) -> cache.Outcome:
    # CMake's tests of the compiler are small and have random names, so the cache would slow them.
    is_probe = _is_cmake_probe(command)

    def compile_with(*extra_flags: str) -> cache.Outcome:
        if command.is_unit and not is_probe and cache.is_available(command, state):
            return cache.compile_unit(command, plan, state, scratch, extra_flags)
        return cache.compile_plainly(command, extra_flags)

    if not seeds.needs_seed(command, state):
        return compile_with()
    seed = seeds.first_seed(command)
    while True:
        outcome = compile_with(f"--frandom-seed={seed}")
        if outcome.status or seeds.claim_seed(seed, command, state):
            return outcome
        seed = (seed + 1) % (1 << 32)


def _with_repeatable_debug_information(command: Command) -> Command:
    """Turn off gcc's lists of where optimised variables live, which can differ between runs."""
    flags = f" {' '.join(command.flags)} "
    if not (command.sources or command.is_nvcc) or "var-tracking" in flags:
        return command
    if not re.search(_DEBUG_FLAG, flags):
        return command
    flag = "-Xcompiler=-fno-var-tracking" if command.is_nvcc else "-fno-var-tracking"
    return command.with_arguments(flag, *command.arguments)


def _note_native_cpu(texts: Iterable[str], state: State) -> None:
    if any("=native" in text and re.search(r"-m(arch|cpu|tune)=native", text) for text in texts):
        state.native_cpu.touch()


def _with_response_file(argument: str) -> str:
    """Return the content of FILE for @FILE, and any other argument as it is."""
    if argument.startswith("@") and Path(argument[1:]).is_file():
        return os.fsdecode(Path(argument[1:]).read_bytes())
    return argument


@contextmanager
def _scratch_folder(state: State) -> Iterator[Path]:
    folder = state.folder / f"scratch.{os.urandom(8).hex()}"
    folder.mkdir()
    try:
        yield folder
    finally:
        for file in folder.iterdir():
            file.unlink()
        folder.rmdir()
