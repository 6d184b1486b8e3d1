"""Takes an image through its gates: the steps, in order."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from imgbuild.core import process
from imgbuild.engine.client import Engine
from imgbuild.gating.baselines import Baselines
from imgbuild.gating.container import lacks_python
from imgbuild.gating.definition import NamedGate
from imgbuild.gating.execute import Executor
from imgbuild.gating.gpu.access import Access, find_gpu
from imgbuild.gating.gpu.machine import shortage_hiding
from imgbuild.gating.judge import Judge
from imgbuild.gating.ledger import Ledger
from imgbuild.gating.plan import Plan, into_phases, plan_phase
from imgbuild.gating.run import run_against
from imgbuild.gating.server import Reserve, Running
from imgbuild.gating.settings import check_settings
from imgbuild.gating.suite import Suite
from imgbuild.image.journal import Journal
from imgbuild.image.receipt import FAILURES, Receipt, Result
from imgbuild.inputs.base.image import BaseImage
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Request:
    """How a command wants the gates to be run."""

    reuse: bool = False
    """A gate that has been measured on this image, GPU and driver need not run again."""
    is_earned: bool = False
    """The image has its tag already. It keeps that while its gates are the same."""
    only: Collection[str] = ()
    offline: bool = True
    promoting: bool = False
    """The image is to be tagged, and this command has not built it."""
    reserve: Reserve | None = None
    """Makes the nodes ready for a gate that has a `cluster`."""


def gate_image(
    suite: Suite, ledger: Ledger, engine: Engine, store: Store, request: Request
) -> Receipt:
    """Run the gates on an engine, record their results, and return the receipt."""
    gates = suite.select(request.only)
    judge = Judge(suite, ledger.baselines, suite.image.identity, ledger.failed_before())
    executor = Executor(suite, engine, store, judge, ledger, request.reuse)

    def plan(some: Sequence[NamedGate], access: Access) -> Plan:
        needs_gpu = any(gate.depends_on_gpu for gate in some)
        python = suite.recipe.release.interpreter
        planned = plan_phase(
            suite,
            some,
            access,
            shortage=shortage_hiding(engine, access) if needs_gpu else None,
            decided=lambda gate: executor.decided(gate, (access.gpu,)),
            lacks_python=partial(lacks_python, engine, suite.image, python, store),
        )
        if planned.batches:
            engine.sweep()
        return planned

    candidates = gates if request.reuse else ()
    settled = {gate.name: ledger.settled(gate, is_earned=request.is_earned) for gate in candidates}
    results = [judge.of_earlier(run) for run in settled.values() if run]
    waiting = [gate for gate in gates if not settled.get(gate.name)]
    results += filter(None, (judge.without_baseline(gate, None) for gate in waiting))
    phases = into_phases([g for g in waiting if g.name not in {one.gate for one in results}])

    first = plan(phases.contained, Access())
    results += executor.without_containers(first, Access())
    # Finding the GPU starts a container too, so it overlaps with the first phase.
    needs_gpu = any(gate.depends_on_gpu for gate in phases.competing)
    work: list[Callable[[], Any]] = [
        partial(find_gpu, suite.recipe, suite.image, engine) if needs_gpu else Access,
        *(partial(executor.in_container, batch, Access()) for batch in first.batches),
    ]
    access, *ended = process.parallel(lambda job: job(), work)
    second = plan(phases.competing, access)
    results += executor.without_containers(second, access)
    ended += [executor.in_container(batch, access) for batch in second.batches]
    results += chain.from_iterable(ended)

    settings = _check_settings(suite, engine, store, judge, request)
    for gate in phases.on_cluster:
        results.append(executor.on_cluster(gate, request.reserve, [settings, *results]))
    by_name = {
        result.gate: result for result in _concluded(suite, [settings, *results], judge, ledger)
    }
    ordered = (settings, *(by_name[gate.name] for gate in gates))
    on_gpu = (run for name, run in settled.items() if run and suite.gates[name].settings.gpu)
    gpu = access.gpu or next((gpu for run in on_gpu for gpu in run.gpus or ()), None)
    return Receipt(release=suite.recipe.name, identity=suite.image.identity, gpu=gpu, gates=ordered)


def gate_server(suite: Suite, url: str, only: Collection[str], journal: Journal) -> Receipt:
    """Run gates against a running server. Its image is not known, so nothing is recorded."""
    judge = Judge(suite, Baselines(suite.recipe, suite.gates, journal), None, ())
    results = []
    for gate in suite.select(only):
        if not (result := judge.without_baseline(gate, None)):
            outcome = run_against(suite, gate, Running(url), journal.here, journal.store)
            result = judge.of_outcome(outcome, None)
        results.append(result.model_copy(update={"blocking": result.state != "pass"}))
    identity = suite.image.identity
    return Receipt(release=suite.recipe.name, identity=identity, gpu=None, gates=tuple(results))


def _check_settings(
    suite: Suite, engine: Engine, store: Store, judge: Judge, request: Request
) -> Result:
    base = BaseImage(suite.lock.base, suite.lock.platform, engine, store, request.offline)
    result = check_settings(suite, base.layers, promoting=request.promoting)
    return result.model_copy(update={"detail": judge.masked(result.detail)})


def _concluded(
    suite: Suite, results: Sequence[Result], judge: Judge, ledger: Ledger
) -> list[Result]:
    """Send the results to every place that has the image's, and return those that stand."""
    # If something blocks the tag, that may be why a gate did not run.
    if not any(result.blocking for result in results):
        for result in results:
            if result.state == "not-run" and not result.reused:
                ledger.note_excused(suite.gates[result.gate], result)
    overruled = ledger.close()
    return [
        judge.failed_meanwhile(suite.gates[result.gate])
        if result.gate in overruled and result.state not in FAILURES
        else result
        for result in results
    ]
