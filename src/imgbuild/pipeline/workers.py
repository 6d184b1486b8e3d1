"""A compile spread over several builders.

Each worker compiles a share of the CUDA units into compiler cache entries, and the real compile
then runs once, unchanged, on the merged cache. So a lost worker costs only cache misses.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from imgbuild.core import events, process, retry
from imgbuild.core.errors import Error, MissingResource
from imgbuild.core.interrupts import uninterrupted
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import render_shares
from imgbuild.dockerfile.shares import divide
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.engine.node import node
from imgbuild.gating.gpu.access import is_emulated
from imgbuild.gating.gpu.machine import Machine
from imgbuild.pipeline import artifacts
from imgbuild.pipeline.buildkit import BuildKit
from imgbuild.pipeline.capacity import Capacity
from imgbuild.pipeline.profile import Profile

_SHARES = "shares"  # The last stage of build/share.j2.


class Worker:
    def __init__(self, name: str, main: BuildKit, profile: Profile, scratch: Path) -> None:
        self.name = name
        self.observer = profile.observer(name)
        # Each has its own connection to this engine, so that cancelling one disturbs no other.
        base = replace(main.base, engine=Engine(main.base.engine.host))
        self.buildkit = replace(main, base=base, scratch=scratch, worker=name)
        self.jobs = 0
        self.share: Mapping[str, bytes] = {}
        self.succeeded = False

    def prepare(self) -> None:
        builder = self._builder()
        if not builder.name:
            if serving := Machine.of(builder.engine).serving:
                raise MissingResource(f"it is serving: {', '.join(serving)} holds the GPU")
            if is_emulated(builder.engine, self.buildkit.plan.lock.platform):
                raise MissingResource(
                    f"it would have to emulate {self.buildkit.plan.lock.platform}"
                )
        self.buildkit = replace(self.buildkit, builder=builder)
        capacity = Capacity(self.buildkit)
        capacity.check_disk(self.buildkit.plan.compile_stages, cached=False)
        self.jobs = capacity.jobs(None, check=True)
        artifacts.fill_compiler_cache(self.buildkit)

    def compile(self, stages: str) -> None:
        self.buildkit.build_stage(
            _SHARES,
            stages,
            files=self.share,
            output=self.buildkit.scratch / "entries",
            jobs=self.jobs,
            observer=self.observer,
        )

    def _builder(self) -> Builder:
        engine = self.buildkit.base.engine
        if "://" not in self.name and Builder.exists(engine, self.name):
            return Builder.find(engine, self.name)
        return Builder(node(self.name))


def share_compile(buildkit: BuildKit, jobs: int, names: Sequence[str], profile: Profile) -> None:
    """Fill the compiler cache of the main builder, which takes a share itself."""
    to_compile = [build for build in buildkit.plan.builds if build.name not in buildkit.artifacts]
    builds = [b for b in to_compile if buildkit.plan.recipe.has_standard_template(b.settings)]
    if not names:
        return
    if own := [build.name for build in to_compile if build not in builds]:
        events.warn(
            Warn.SLOWER, f"not shared, since only the built-in templates can be: {', '.join(own)}"
        )
    if not builds:
        return
    workers = [
        Worker(name, buildkit, profile, buildkit.scratch / f"worker-{number}")
        for number, name in enumerate(dict.fromkeys(names))
    ]
    with _in_background(workers, Worker.prepare, "is skipped"):
        pass
    if not (workers := [worker for worker in workers if worker.succeeded]):
        return

    stages, scripts = render_shares(buildkit.plan, builds)
    times = {str(build.stage): profile.known_times(build.native_stage) for build in builds}
    ours, *theirs = divide(times, [jobs, *(worker.jobs for worker in workers)])
    for worker, share in zip(workers, theirs, strict=True):
        worker.share = scripts | share
    with _in_background(workers, lambda worker: worker.compile(stages), "is lost, with its share"):
        if "dry-runs" in buildkit.rendering.stage_keys:
            buildkit.build_stage("dry-runs", jobs=jobs, observer=profile.observer())
        buildkit.build_stage(
            _SHARES, stages, files=scripts | ours, jobs=jobs, observer=profile.observer()
        )
    folders = [worker.buildkit.scratch / "entries" for worker in workers if worker.succeeded]
    artifacts.add_to_compiler_cache(buildkit, [file for f in folders for file in f.glob("*.tar")])


@contextmanager
def _in_background(
    workers: Sequence[Worker], work: Callable[[Worker], None], on_failure: str
) -> Iterator[None]:
    """Run the workers during the block, and then wait for those that have not failed or stalled."""
    is_over = threading.Event()
    stalled: set[Worker] = set()

    def attempt(worker: Worker) -> None:
        with suppress(KeyboardInterrupt):
            try:
                worker.buildkit.scratch.mkdir(exist_ok=True)
                work(worker)
                worker.succeeded = worker not in stalled
            except Error as error:
                if worker not in stalled and not is_over.is_set():
                    events.warn(Warn.SLOWER, f"{worker.name} {on_failure}: {error.message}")

    threads = {w: threading.Thread(target=attempt, args=[w], daemon=True) for w in workers}
    try:
        for worker, thread in threads.items():
            worker.succeeded = False
            worker.observer.last_heard = time.monotonic()
            thread.start()
        yield
        for worker, thread in threads.items():
            if not _wait_for(thread, worker):
                stalled.add(worker)
                cause = f"no progress in {retry.worker_silence_limit()} s"
                events.warn(Warn.SLOWER, f"{worker.name} {on_failure}: {cause}")
                process.cancel(thread)
    finally:
        with uninterrupted():
            is_over.set()
            running = [thread for thread in threads.values() if thread.is_alive()]
            for thread in running:
                process.cancel(thread)
            for thread in running:
                thread.join()  # It removes its containers.


def _wait_for(thread: threading.Thread, worker: Worker) -> bool:
    """Wait for a worker's thread to end. Return False if it stops making progress first."""
    while thread.is_alive():
        if time.monotonic() - worker.observer.last_heard > retry.worker_silence_limit():
            return False
        time.sleep(0.05)  # An interrupt inside `join` can make a running thread look ended.
    return True
