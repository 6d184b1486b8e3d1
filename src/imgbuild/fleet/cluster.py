"""A gate's server on several nodes, started and stopped by the user's own commands."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from imgbuild import events, process
from imgbuild.context import Context
from imgbuild.display import duration, redact, some
from imgbuild.engine.client import last_line
from imgbuild.engine.image import Image
from imgbuild.engine.resources import gpu_containers
from imgbuild.errors import CheckFailed, MissingResource, Offline
from imgbuild.findings import ReleaseErrors
from imgbuild.fleet.distribute import distribute, saved_layers
from imgbuild.fleet.logs import WatchedNode, following_logs
from imgbuild.fleet.node import node_or_here
from imgbuild.fleet.status import running
from imgbuild.recipe.gate import Cluster, Gate
from imgbuild.stages.inputs import stage_name
from imgbuild.verify import jit
from imgbuild.verify.gpu import find_gpu
from imgbuild.verify.receipt import Gpu

_POLL = 0.5
_STOP_TIMEOUT = 600


@dataclass(frozen=True)
class _Launch:
    """What the user's commands have started."""

    url: str
    nodes: list[WatchedNode]
    log: Path
    volumes: list[tuple[Gpu | None, jit.Volume]]
    context: Context

    def logs(self) -> str:
        files = [self.log, *(one.log for one in self.nodes)]
        return "\n".join(file.read_text(errors="replace") for file in files if file.exists())

    def confirm(self) -> None:
        """Check that the nodes ran this image, or another one could pass the gate for it."""
        for one in self.nodes:
            if not one.runs_the_image():
                message = f"the server answers, but {one.name} runs no container of this image"
                raise CheckFailed(
                    message, "Have 'cluster.start' run $IMGBUILD_IMAGE on every node."
                )
        for gpu, volume in self.volumes[:1]:
            alike = [
                v
                for other, v in self.volumes
                if jit.cache_key(v.image, other) == jit.cache_key(volume.image, gpu)
            ]
            jit.keep(self.context.store, alike, gpu)


@contextmanager
def serve(context: Context, image: Image, name: str, gate: Gate) -> Iterator[_Launch]:
    """Run `start`, and always run `stop` afterwards, even after an error."""
    cluster = gate.cluster
    assert cluster
    if context.offline:
        raise Offline("a cluster needs the network")
    recipe = context.recipe
    tag = context.scratch_tag("cluster")
    with ExitStack() as stack:
        for host in sorted(cluster.nodes):  # Lock each node, so that two runs cannot share one.
            stack.enter_context(
                context.store.locked(f"node {host}", waiting=f"waiting for another gate on {host}")
            )
        _require_idle(context, cluster)
        nodes = _send(context, image, tag, name, cluster)
        _require_idle(context, cluster)
        env = {**os.environ, "IMGBUILD_IMAGE": tag, "IMGBUILD_NODES": " ".join(cluster.nodes)}
        volumes = _volumes(context, nodes, stack) if gate.keep_jit else []
        env["IMGBUILD_JIT_MOUNTS"] = " ".join(volumes[0][1].mounts) if volumes else ""
        log = recipe.workspace.log(recipe.name, f"gate-{name}-launcher")
        launcher = _Launcher(cluster, recipe.workspace.root, env, log)
        with following_logs(nodes), launcher.spawn(cluster.start) as child:
            try:
                with events.step(f"start {name} on {some([*cluster.nodes])}"):
                    _wait(cluster, child, nodes, log)
                yield _Launch(cluster.url, nodes, log, [] if recipe.trial else volumes, context)
            finally:
                launcher.stop(child, nodes)


@dataclass(frozen=True)
class _Launcher:
    cluster: Cluster
    folder: Path
    env: dict[str, str]
    log: Path

    @contextmanager
    def spawn(self, command: str) -> Iterator["subprocess.Popen[bytes]"]:
        with (
            self.log.open("ab") as log,
            process.spawn(
                ["bash", "-c", command],
                env=self.env,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                detached=True,
            ) as child,
        ):
            yield child

    def stop(self, start: "subprocess.Popen[bytes]", nodes: list[WatchedNode]) -> None:
        """End a running `start` first, or it could launch more containers after `stop`."""
        process.stop(start)
        for one in nodes:
            one.look()
        with events.step("stop the cluster"), self.spawn(self.cluster.stop) as child:
            process.wait_for_exit(child, _STOP_TIMEOUT)
            if child.returncode != 0:
                events.warn(
                    f"'cluster.stop' failed, so the nodes may still be serving; see {self.log}"
                )


def _require_idle(context: Context, cluster: Cluster) -> None:
    advice = "Stop it yourself, and run the gate again."
    for name in cluster.nodes:
        engine = node_or_here(name, context.engine)
        engine.require()
        if serving := gpu_containers(engine) or [*running(engine, context.release.name)]:
            raise MissingResource(f"{name} is serving: {', '.join(serving)} is running", advice)
    if _answers(cluster.url, ready=False):
        raise MissingResource(f"a server answers at {redact(cluster.url)} already", advice)


def _answers(url: str, *, ready: bool) -> bool:
    """A server that is still loading says 503."""
    import requests  # It is slow to import.

    with suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False
        status = session.get(f"{url}/v1/models", timeout=5).status_code
        return not ready or status != 503
    return False


def _send(
    context: Context, image: Image, tag: str, gate: str, cluster: Cluster
) -> list[WatchedNode]:
    engines = {name: node_or_here(name, context.engine) for name in cluster.nodes}
    with context.store.scratch() as scratch:
        try:
            states = distribute(
                image, tag, engines, context.store, saved_layers(context.engine, image, scratch)
            )
        except ReleaseErrors as problems:
            raise MissingResource(problems.message) from None
    nodes = []
    for state in states:
        assert state.image
        log = context.recipe.workspace.log(
            context.recipe.name, f"gate-{gate}-{stage_name(state.name)}"
        )
        nodes.append(WatchedNode(state.name, state.engine, state.image, log))
    return nodes


def _volumes(
    context: Context, nodes: list[WatchedNode], stack: ExitStack
) -> list[tuple[Gpu | None, jit.Volume]]:
    name = jit.scratch_name()
    volumes = []
    for one in nodes:
        gpu = find_gpu(context.recipe, one.image, one.engine).gpu
        volumes.append(
            (
                gpu,
                stack.enter_context(
                    jit.scratch_volume(one.engine, one.image, name, context.store, gpu)
                ),
            )
        )
    return volumes


def _wait(
    cluster: Cluster, start: "subprocess.Popen[bytes]", nodes: list[WatchedNode], log: Path
) -> None:
    deadline = time.monotonic() + cluster.ready_within
    logs = f"The logs of the launcher and the nodes are in {log.parent}"
    while not _answers(cluster.url, ready=True):
        if start.poll():
            said = last_line(redact(log.read_text(errors="replace")))
            raise CheckFailed(
                f"'cluster.start' exited with status {start.returncode}: {said}", logs
            )
        if start.poll() == 0 and (dead := [one.name for one in nodes if one.has_ended()]):
            raise CheckFailed(f"the container on {dead[0]} ended before the server answered", logs)
        if time.monotonic() > deadline:
            raise CheckFailed(
                f"the server did not answer in {duration(cluster.ready_within)}", logs
            )
        process.pause(_POLL)
