"""Chooses the nodes of a cluster gate, and makes them ready."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from imgbuild.core import process
from imgbuild.core.display import plural
from imgbuild.core.errors import BadInput, MissingResource
from imgbuild.core.findings import ReleaseErrors
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.node import AT_ONCE, host_of
from imgbuild.fleet.cluster import ReadyNode, on_node, require_idle, serve
from imgbuild.fleet.distribute import copy_under, saved_layers
from imgbuild.gating.gpu.access import find_gpu
from imgbuild.gating.gpu.machine import shortage_hiding
from imgbuild.gating.server import Server
from imgbuild.image.journal import Journal
from imgbuild.image.results import Gpus
from imgbuild.image.tags import scratch_tag
from imgbuild.recipe import groups
from imgbuild.recipe.gate import Cluster, Gate
from imgbuild.recipe.load import Recipe

_HEAD = "{head}"
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True)
class _Reservation:
    names: Sequence[str]
    gpus: Gpus
    serving: Callable[[], AbstractContextManager[Server]]


def check_offer(recipe: Recipe, offered: Sequence[str]) -> None:
    """Raise unless each cluster gate can run on the nodes of --cluster."""
    clusters = {name: gate.cluster for name, gate in recipe.release.gates.items() if gate.cluster}
    if not clusters:
        raise BadInput(f"--cluster has no effect, since no gate of {recipe.name} has a 'cluster'")
    for name, cluster in clusters.items():
        usual = groups.expand(recipe.workspace, cluster.nodes)
        if len(offered) < len(usual):
            needs = f"the gate {name} runs on {plural(len(usual), 'node')}"
            raise BadInput(f"{needs}, and --cluster names {len(offered)}")
        host = urlsplit(url := _with_head(cluster, usual)).hostname
        if offered != usual and _HEAD not in url and host not in _THIS_MACHINE:
            where = recipe.where("gates", name, "cluster", "url")
            message = f"{where}: with --cluster, the server will not be at {host}"
            raise BadInput(message, f"Write {_HEAD} in its place, for the first node's host.")


@contextmanager
def reserve(
    recipe: Recipe, journal: Journal, image: Image, offered: Sequence[str], name: str, gate: Gate
) -> Iterator[_Reservation]:
    """Give a gate's nodes the image, and find their GPUs. `offered` replaces the gate's own."""
    assert gate.cluster
    store = journal.store
    usual = groups.expand(recipe.workspace, gate.cluster.nodes)
    engines = journal.use(offered or usual)
    tag = scratch_tag(recipe, journal.here, "cluster")
    with ExitStack() as stack:
        for host in sorted(engines):  # Lock each node, so that two runs cannot share one.
            waiting = f"waiting for another gate on {host}"
            stack.enter_context(store.locked(f"node {host}", waiting=waiting))
        engines = _free_ones(recipe, engines, len(usual))
        for host, engine in engines.items():
            engine.require()
            # A node that has the image need not be free, since the result may be known.
            if not ((held := engine.image(tag)) and held.identity == image.identity):
                require_idle(recipe, host, engine)
        with store.scratch() as scratch:
            try:
                pack = saved_layers(journal.here, image, scratch)
                states = copy_under(tag, image, engines, store, pack)
            except ReleaseErrors as problems:
                raise MissingResource(problems.message) from None
        nodes = []
        for state in states:
            assert state.image
            access = find_gpu(recipe, state.image, state.engine)
            if shortage := shortage_hiding(state.engine, access):
                raise on_node(state.name, shortage)
            nodes.append(ReadyNode(state.name, state.engine, state.image, access))
        url = _with_head(gate.cluster, usual) if [*engines] != [*usual] else gate.cluster.url
        url = url.replace(_HEAD, host_of(nodes[0].engine))
        cluster = gate.cluster.model_copy(update={"nodes": tuple(engines), "url": url})
        gate = gate.model_copy(update={"cluster": cluster})
        gpus = tuple(node.access.gpu for node in nodes)
        yield _Reservation([*engines], gpus, partial(serve, recipe, store, nodes, tag, name, gate))


def _with_head(cluster: Cluster, usual: Sequence[str]) -> str:
    """Return the server's URL, with `{head}` if its host is the gate's first node."""
    is_first = urlsplit(cluster.url).hostname == usual[0].lower()
    return cluster.url.replace(usual[0], _HEAD, 1) if is_first else cluster.url


def _free_ones(recipe: Recipe, engines: dict[str, Engine], count: int) -> dict[str, Engine]:
    """Return so many of some nodes. If too few are free, the check of a busy one says why."""
    if len(engines) == count:
        return engines

    def is_busy(name: str) -> bool:
        try:
            require_idle(recipe, name, engines[name])
        except MissingResource:
            return True
        return False

    busy = dict(zip(engines, process.parallel(is_busy, engines, AT_ONCE), strict=True))
    return {name: engines[name] for name in sorted(engines, key=busy.__getitem__)[:count]}
