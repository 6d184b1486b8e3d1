"""A shell in a stage of a release's build, as it is just before its command runs."""

import os
import sys
from dataclasses import dataclass

from imgbuild.context import Context
from imgbuild.core import events
from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.dockerfile import shell
from imgbuild.dockerfile.render import Rendering, render
from imgbuild.dockerfile.syntax import parts, read_stages
from imgbuild.engine.builder import Builder
from imgbuild.inputs.locking import relock
from imgbuild.pipeline.artifacts import fill_compiler_cache, stored_artifacts
from imgbuild.pipeline.failure import last_failure
from imgbuild.pipeline.inputs import fetch_packages
from imgbuild.pipeline.planning import plan_of
from imgbuild.pipeline.run import Run


@dataclass(frozen=True)
class Shell:
    context: Context
    stage: str
    command: str
    image: str
    options: list[str]
    """Those of `docker run`."""

    def open(self) -> int:
        """Run it on this terminal, and then remove its image."""
        engine = self.context.engine
        options = ["--interactive", *(["--tty"] if sys.stdin.isatty() else []), *self.options]
        try:
            with (
                engine.container(self.image, ["sh", shell.START], options) as (_, arguments),
                engine.spawn(*arguments, stdin=0, stdout=1, stderr=2) as child,
            ):
                return child.wait()
        finally:
            engine.discard(self.image)


def prepare_shell(context: Context, stage: str | None) -> Shell:
    name, steps_after = (stage, None) if stage else _failed_step(context)
    with context.exclusive(), context.store.scratch() as scratch:
        lock = relock(context, context.read_lock())
        rendering = render(plan_of(context.recipe, lock, context.store), context.store)
        made = _shell_stage(rendering, name, steps_after)
        fetch_packages(context, lock)
        stored = stored_artifacts(context.store, rendering)
        others = {n: entry for n, entry in stored.items() if rendering.compile_stages[n] != name}
        run = Run(context, rendering, Builder(context.engine), scratch, others)
        fill_compiler_cache(run)
        jobs = run.budget(None, check=False)
        tag = context.scratch_tag("shell")
        run.build_stage(shell.STAGE, made.text, files=made.files, jobs=jobs, tag=tag)
    options = [f"--platform={lock.platform}", f"--env=MAX_JOBS={jobs}"]
    options.append("--network=host" if made.has_network else "--network=none")
    return Shell(context, name, made.command, tag, options)


def _failed_step(context: Context) -> tuple[str, int | None]:
    release = context.recipe.name
    if not (failure := last_failure(context)):
        advice = f"To open any stage, name it: imgbuild shell {release} SOURCE.native"
        raise BadInput(f"the last build of {release} did not fail in a stage", advice)
    if not failure[0].endswith(".dry-run"):
        return failure
    events.note("the dry run failed; this opens the real compile, which has the same error")
    return f"{failure[0].removesuffix('.dry-run')}.native", None


def _shell_stage(rendering: Rendering, name: str, steps_after: int | None) -> shell.ShellStage:
    stages = {
        stage.name: stage
        for stage in read_stages(rendering.files["Dockerfile"].decode())
        if any(parts(instruction)[0] == "RUN" for instruction in stage.instructions)
    }
    if name not in stages:
        raise BadInput(f"no stage '{name}' runs a command", did_you_mean(name, stages))
    return shell.shell_stage(stages[name], steps_after, nonce=os.urandom(8).hex())
