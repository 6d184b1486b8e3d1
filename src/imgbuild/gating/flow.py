"""Takes an image through its gates: the steps, in order."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from imgbuild.core import process
from imgbuild.engine.client import Engine
from imgbuild.gating.container import lacks_python
from imgbuild.gating.execute import Executor, on_server
from imgbuild.gating.gpu import last_seen
from imgbuild.gating.gpu.access import Access, find_gpu
from imgbuild.gating.gpu.machine import shortage_hiding
from imgbuild.gating.judge import Judge
from imgbuild.gating.ledger import Ledger
from imgbuild.gating.plan import Plan, into_phases, plan_phase
from imgbuild.gating.scores import Scores
from imgbuild.gating.server import Running, Serve
from imgbuild.gating.settings import check_settings
from imgbuild.gating.suite import NamedGate, Suite
from imgbuild.gating.verdicts import Verdicts
from imgbuild.image.receipt import FAILURES, Gpu, Receipt, Result
from imgbuild.inputs.base.image import BaseImage
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Request:
    """How a command wants the gates to be run."""

    reuse: bool = False
    """A gate that has passed on this image, GPU and driver need not run again."""
    only: Collection[str] = ()
    offline: bool = True
    promoting: bool = False
    """The image is to be tagged, and this command has not built it."""
    serve: Serve | None = None
    """Starts the server of a gate that has a `cluster`."""
    on_node: bool = False
    """The engine is a node of `sync --verify`, where a pass only ends an earlier failure."""


def gate_image(
    suite: Suite, verdicts: Verdicts, engine: Engine, store: Store, request: Request
) -> Receipt:
    """Run the gates on an engine, record their results, and return the receipt."""
    gates = suite.select(request.only)
    scores = Scores(suite.recipe, engine, store, suite.payload)
    # A release may be its own baseline, so the baselines are read before any gate runs.
    baselines = scores.baselines_of(gates, suite.image.identity)
    judge = Judge(suite, baselines.known, verdicts.failed())
    ledger = Ledger(suite, store, verdicts, scores)
    executor = Executor(suite, engine, store, judge, ledger)

    def passes(some: Sequence[NamedGate], gpu: Gpu | None) -> dict[str, Result]:
        """Return the reusable passes. A baseline may have moved, so a gate with one has none."""
        reusing = (gate for gate in some if request.reuse and not baselines.known[gate.name])
        return {gate.name: old for gate in reusing if (old := ledger.reusable_pass(gate, gpu))}

    def plan(some: Sequence[NamedGate], access: Access) -> Plan:
        needs_gpu = any(gate.depends_on_gpu for gate in some)
        python = suite.recipe.release.interpreter
        planned = plan_phase(
            suite,
            some,
            access,
            shortage=shortage_hiding(engine, access) if needs_gpu else None,
            passes=passes(some, access.gpu),
            lacks_python=partial(lacks_python, engine, suite.image, python, store),
        )
        if planned.batches:
            engine.sweep()
        return planned

    results = [judge.of_error(suite.gates[n], "error", why) for n, why in baselines.unknown.items()]
    for result in results:
        ledger.add(result, None)
    phases = into_phases([gate for gate in gates if gate.name in baselines.known])
    first = plan(phases.contained, Access())
    results += executor.without_containers(first, Access())
    # Finding the GPU starts a container too, so it overlaps with the first phase.
    work: list[Callable[[], Any]] = [
        partial(_reach_gpu, suite, phases.competing, engine, store, passes),
        *(partial(executor.in_container, batch, Access()) for batch in first.batches),
    ]
    access, *ended = process.parallel(lambda job: job(), work)
    second = plan(phases.competing, access)
    results += executor.without_containers(second, access)
    ended += [executor.in_container(batch, access) for batch in second.batches]
    results += chain.from_iterable(ended)

    settings = _check_settings(suite, engine, store, judge, request)
    for gate in phases.on_cluster:
        results.append(executor.on_cluster(gate, request.serve, [settings, *results]))
    by_name = {result.gate: result for result in _concluded(results, judge, ledger, request)}
    ordered = (settings, *(by_name[gate.name] for gate in gates))
    identity = suite.image.identity
    return Receipt(release=suite.recipe.name, identity=identity, gpu=access.gpu, gates=ordered)


def gate_server(
    suite: Suite, url: str, only: Collection[str], engine: Engine, store: Store
) -> Receipt:
    """Run gates against a running server. Its image is not known, so nothing is recorded."""
    gates = suite.select(only)
    baselines = Scores(suite.recipe, engine, store, suite.payload).baselines_of(gates, None)
    judge = Judge(suite, baselines.known, ())
    results = []
    for gate in gates:
        if error := baselines.unknown.get(gate.name):
            result = judge.of_error(gate, "error", error)
        else:
            result, _ = on_server(gate, nullcontext(Running(url)), judge, engine, store)
        results.append(result.model_copy(update={"blocking": result.state != "pass"}))
    identity = suite.image.identity
    return Receipt(release=suite.recipe.name, identity=identity, gpu=None, gates=tuple(results))


def _reach_gpu(
    suite: Suite,
    gates: Sequence[NamedGate],
    engine: Engine,
    store: Store,
    passes: Callable[[Sequence[NamedGate], Gpu | None], Collection[str]],
) -> Access:
    """Return the engine's GPU. No container is started if every pass on it can be reused."""
    if not (gates := [gate for gate in gates if gate.depends_on_gpu]):
        return Access()
    known = last_seen.recall(store, engine, suite.image)
    if known and len(passes(gates, known.gpu)) == len(gates):
        return known
    access = find_gpu(suite.recipe, suite.image, engine)
    last_seen.remember(store, engine, suite.image, access)
    return access


def _check_settings(
    suite: Suite, engine: Engine, store: Store, judge: Judge, request: Request
) -> Result:
    base = BaseImage(suite.lock.base, suite.lock.platform, engine, store, request.offline)
    result = check_settings(suite, base.layers, promoting=request.promoting)
    return result.model_copy(update={"detail": judge.masked(result.detail)})


def _concluded(
    results: Sequence[Result], judge: Judge, ledger: Ledger, request: Request
) -> list[Result]:
    """Record the verdicts that are no failures, and return the results that stand."""
    if request.on_node:
        failed = ledger.verdicts.failed()
        if mended := [one for one in results if one.state == "pass" and one.gate in failed]:
            ledger.note_verdicts(mended)
        return list(results)
    ledger.note_verdicts([result for result in results if result.state not in FAILURES])
    overruled = ledger.verdicts.failed_meanwhile()
    return [
        judge.failed_meanwhile(ledger.suite.gates[result.gate])
        if result.gate in overruled and result.state not in FAILURES
        else result
        for result in results
    ]
