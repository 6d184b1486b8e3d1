"""A shell in a stage of a release's build, as it is just before its command runs."""

import os
import sys
from dataclasses import dataclass

from imgbuild.core import events
from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.dockerfile import shell
from imgbuild.dockerfile.render import Rendering
from imgbuild.dockerfile.syntax import parts, read_stages
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.inputs.resolver import fetch
from imgbuild.pipeline.artifacts import fill_compiler_cache, stored_artifacts
from imgbuild.pipeline.buildkit import BuildKit
from imgbuild.pipeline.capacity import Capacity
from imgbuild.pipeline.failure import last_failure
from imgbuild.pipeline.task import Task
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.stage_name import Part, StageName
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Shell:
    """The image of a stage, ready to open."""

    engine: Engine
    stage: str
    command: str
    image: str
    options: list[str]
    """The options for `docker run`."""

    def open(self) -> int:
        """Run the shell on this terminal, remove its image, and return the shell's exit code."""
        engine = self.engine
        options = ["--interactive", *(["--tty"] if sys.stdin.isatty() else []), *self.options]
        try:
            with (
                engine.container(self.image, ["sh", shell.START], options) as (_, arguments),
                engine.spawn(*arguments, stdin=0, stdout=1, stderr=2) as child,
            ):
                return child.wait()
        finally:
            engine.discard(self.image)


def prepare_shell(task: Task, stage: str | None) -> Shell:
    """Build the image for a shell in a stage, or else where the last build failed."""
    name, steps_after = (stage, None) if stage else _failed_step(task.recipe, task.store)
    with task.using_store(), task.store.scratch() as scratch:
        rendering = task.render(task.relock())
        lock = rendering.plan.lock
        prepared = _shell_stage(rendering, name, steps_after)
        fetch(task.origins, lock)
        stored = stored_artifacts(task.store, rendering)
        # The stage to open must not be replaced by its own artifact.
        others = {n: entry for n, entry in stored.items() if rendering.compile_stages[n] != name}
        base = task.origins.base(lock.base)
        buildkit = BuildKit(rendering, Builder(task.engine), base, scratch, others)
        fill_compiler_cache(buildkit)
        jobs = Capacity(buildkit).jobs(None, check=False)
        tag = task.scratch_tag("shell")
        buildkit.build_stage(shell.STAGE, prepared.text, files=prepared.files, jobs=jobs, tag=tag)
    options = [f"--platform={lock.platform}", f"--env=MAX_JOBS={jobs}"]
    options.append("--network=host" if prepared.has_network else "--network=none")
    return Shell(task.engine, name, prepared.command, tag, options)


def _failed_step(recipe: Recipe, store: Store) -> tuple[str, int | None]:
    """Return the stage where the last build failed, and how many steps follow the failed one."""
    release = recipe.name
    if not (failure := last_failure(recipe, store)):
        advice = f"To open any stage, name it: imgbuild shell {release} SOURCE.native"
        raise BadInput(f"the last build of {release} did not fail in a stage", advice)
    stage = StageName(failure.stage)
    if stage.part is not Part.DRY_RUN:
        return failure
    events.note("the dry run failed; this opens the real compile, which has the same error")
    return stage.with_part(Part.NATIVE), None


def _shell_stage(rendering: Rendering, name: str, steps_after: int | None) -> shell.ShellStage:
    stages = {
        stage.name: stage
        for stage in read_stages(rendering.files["Dockerfile"].decode())
        if any(parts(instruction)[0] == "RUN" for instruction in stage.instructions)
    }
    if name not in stages:
        raise BadInput(f"no stage '{name}' runs a command", did_you_mean(name, stages))
    return shell.shell_stage(stages[name], steps_after, nonce=os.urandom(8).hex())
