"""BuildKit, through `docker buildx`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from imgbuild.core import disk, process, retry
from imgbuild.core.errors import BuildFailed, MissingResource
from imgbuild.engine import diagnosis
from imgbuild.engine.client import Engine
from imgbuild.engine.progress import Observer, Progress, Step, StepTest
from imgbuild.engine.transport import last_line
from imgbuild.engine.watchdog import Watchdog


class OutOfMemory(MissingResource):
    """A compiler was killed."""


class StepFailed(BuildFailed):
    """A stage's own instruction failed."""

    def __init__(self, step: Step, advice: str) -> None:
        super().__init__(f"{step.stage} failed:\n{step.cause()}", advice)
        self.step = step


# BuildKit shares steps between concurrent builds, and sometimes loses track of a shared one.
_COLLISION = re.compile(
    "inconsistent graph state|failed to get state for index|no active session|no such job"
    "|context canceled"
)
_PROBLEM = re.compile(r"^Error: +(.*)", re.MULTILINE)  # In the output of `buildx inspect`.


@dataclass(frozen=True)
class Builder:
    """A buildx builder: an engine's own BuildKit, or a standalone one."""

    engine: Engine
    """The engine that receives its images."""
    name: str | None = None
    """Set only for a standalone builder, which cannot see the engine's images."""
    memory_limit: str | None = None

    @classmethod
    def find(cls, engine: Engine, name: str | None) -> "Builder":
        if not name:
            return cls(engine)
        result = engine.attempt("buildx", "inspect", "--", name)
        problem = _PROBLEM.search(result.text)
        if not result.ok or problem:
            engine.require_buildx()
            cause = problem[1] if problem else last_line(result.err).removeprefix("ERROR: ")
            raise MissingResource(
                f"the builder {name} cannot be used: {cause}", "See: docker buildx ls"
            )
        if re.search(r"^Driver: +docker$", result.text, re.MULTILINE):
            return cls(engine if name == "default" else Engine(name))
        limit = re.search(r'\bmemory="(\w+)"', result.text)
        return cls(engine, name, limit[1] if limit else None)

    @staticmethod
    def exists(engine: Engine, name: str) -> bool:
        return engine.attempt("buildx", "inspect", "--", name).ok

    def cache_mount_lifetime(self) -> str | None:
        """Return the idle time after which the builder's garbage collector deletes cache mounts.

        Before Docker 29.6 the default rule joined its filters with commas, and so matched nothing.
        """
        result = self.engine.attempt("buildx", "inspect", "--", self.name or self.engine.context)
        rule = r"Filters:.*\stype==exec\.cachemount(?: .*)?\n\s*Keep Duration:\s*(\S+)"
        match = re.search(rule, result.text)
        return re.sub(r"(?<=h)0m0(\.\d+)?s$", "", match[1]) if match else None

    def image_output(self, tag: str) -> str:
        # The containerd store would spend ten times as long on gzip as on the export itself.
        plain = self.name or self.engine.uses_containerd
        return f"--output=type=docker,name={tag}" + (",compression=uncompressed" if plain else "")

    def build(
        self,
        context: Path,
        options: Sequence[str],
        named_contexts: Mapping[str, str],
        log: Path,
        *,
        cached: StepTest | None = None,
        observer: Observer | None = None,
    ) -> None:
        """Run a build. Give up as soon as one of the steps that should be `cached` has to run."""
        command = ["buildx", "build", "--progress=rawjson"]
        # Name the builder explicitly, so that `docker buildx use` has no effect.
        command += [f"--builder={self.name or self.engine.context}", "--provenance=false", *options]
        command += [f"--build-context={name}={place}" for name, place in named_contexts.items()]
        retry.with_retries(partial(self._attempt, [*command, str(context)], log, cached, observer))

    def _watchdog(self) -> Watchdog:
        if not self.name:
            return self.engine.watchdog()
        command = [*self.engine.command, "buildx", "inspect", "--", self.name]

        def answers_within(seconds: float) -> bool:
            result = process.run(command, env=self.engine.env, timeout=seconds, detached=True)
            return result.ok and not _PROBLEM.search(result.text)

        return Watchdog(f"the builder {self.name}", answers_within)

    def _disk_full(self) -> disk.DiskFull:
        if not self.name:
            return self.engine.disk_full()
        advice = f"Free the build cache with 'docker buildx prune --all --builder={self.name}'."
        return disk.DiskFull(f"the builder {self.name}", advice)

    def _attempt(
        self,
        command: list[str],
        log: Path,
        cached: StepTest | None,
        observer: Observer | None,
    ) -> None:
        watchdog = self._watchdog()
        with (
            log.open("a", encoding="utf-8") as file,
            self.engine.spawn(*command, stderr=process.STDOUT, watchdog=watchdog) as child,
        ):
            progress = Progress(file, observer)
            for _ in progress.follow(child.stdout or ()):
                watchdog.note_progress()
                if cached and any(s.has_printed and cached(s) for s in progress.steps.values()):
                    raise BuildFailed("the builder's cache no longer has the last build")
            if child.wait() == 0:
                return

        step = progress.failed()
        output = "\n".join(progress.other_output)
        see_log = f"The whole log is {log}"
        if step and diagnosis.filled_the_disk(step.error, step.lines):
            raise self._disk_full()
        self.engine.raise_if_engine_failed(output)
        if _COLLISION.search(step.error if step else output):
            message = "the build collided with another on the same builder"
            advice = f"Run it again. {see_log}"
            raise retry.Retryable(message, advice, "BuildKit", retry.Fault.COLLIDED)
        if step is None:
            self.engine.require_buildx()
            errors = (line for line in progress.other_output if line.startswith("ERROR"))
            raise BuildFailed(f"the build failed: {next(errors, last_line(output))}", see_log)
        if diagnosis.ran_out_of_memory(step.error, step.lines):
            raise OutOfMemory(f"{step.stage} ran out of memory, and was killed", see_log)
        if "exec format error" in step.cause():
            advice = "Build on that platform, name one that is with --builder, or install QEMU."
            raise MissingResource(
                "the builder cannot run programs of the release's platform", advice
            )
        advice = diagnosis.advice(step.stage, step.lines)
        raise StepFailed(step, f"{advice} {see_log}".strip())
