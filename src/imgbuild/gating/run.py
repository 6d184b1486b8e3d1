"""Runs probes, and returns their outcomes. Nothing here judges or records a result."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from imgbuild.core import events
from imgbuild.engine.client import Engine
from imgbuild.engine.node import host_of
from imgbuild.gating import api_keys
from imgbuild.gating.container import run_in_container
from imgbuild.gating.definition import NamedGate
from imgbuild.gating.host_evaluation import HostEvaluation
from imgbuild.gating.messages import Job, Order, PatchedFile, ProbeOutcome
from imgbuild.gating.patched import patched_files
from imgbuild.gating.plan import Batch, gate_options
from imgbuild.gating.server import Server, log_problems
from imgbuild.gating.suite import Suite
from imgbuild.recipe import probes
from imgbuild.recipe.environment import laid_over
from imgbuild.store.store import Store

DEFAULT_PORT = 8000  # That of gates/serving.py.


def run_batch(suite: Suite, batch: Batch, engine: Engine, store: Store) -> Iterator[ProbeOutcome]:
    """Run a batch in one container, and yield each gate's outcome as it ends."""
    orders = [_order(suite, gate) for gate in batch.gates]
    job = _job(suite, orders, store, side_by_side=batch.side_by_side)
    return _run_job(suite, job, batch.options, engine)


def run_from_outside(
    suite: Suite, gates: Sequence[NamedGate], engine: Engine
) -> Iterator[ProbeOutcome]:
    """Yield the outcomes of default probes, for an image that has no Python to run them."""
    from imgbuild.gating.outside import Outside  # Few images need it.

    outside = Outside(engine, suite.image, suite.recipe.release, suite.lock, suite.payload)
    for gate in gates:
        with events.step(f"gate {gate.name}"):
            outcome = outside.check(_order(suite, gate))
        yield outcome


def run_against(
    suite: Suite, gate: NamedGate, server: Server, engine: Engine, store: Store
) -> ProbeOutcome:
    """Run a gate against a server, and then make the checks that only the host can make."""
    order = _order(suite, gate, has_server=True)
    args = dict(order.args)
    required, forbidden = args.pop("log_has", ()), args.pop("log_lacks", ())
    # This is the only place where a key from the caller's environment enters a container.
    keys = api_keys.known_keys(gate.settings, suite.image)
    order = replace(order, args=args, server=server.url, api_keys=keys)
    job = _job(suite, [order], store, side_by_side=False)
    [outcome] = _run_job(suite, job, gate_options(suite, gate, None), engine)
    if outcome.state != "pass":
        return outcome
    if (logs := server.logs()) is None:
        notice = "; its log was not checked" if required or forbidden else ""
        return replace(outcome, detail=outcome.detail + notice)
    if problems := list(log_problems(logs, required, forbidden)):
        return replace(outcome, state="fail", detail="\n".join(problems))
    server.confirm()
    return outcome


def _order(suite: Suite, gate: NamedGate, *, has_server: bool = False) -> Order:
    settings = gate.settings
    return Order(
        gate=gate.name,
        probe=gate.probe,
        args=probes.arguments(suite.recipe, gate.name, settings, has_server=has_server),
        timeout=settings.timeout,
        env=laid_over(settings.env, suite.image.env),
        limited=list(settings.scores),
        is_default=gate.is_default,
        has_gpu=settings.gpu,
        on_host=settings.on_host,
    )


def _evaluation(suite: Suite, order: Order, engine: Engine) -> HostEvaluation:
    workspace = suite.recipe.workspace
    command = ["bash", str(workspace.path("gates/lib/run.sh")), order.args["evaluation"]]
    url = order.server or f"http://{host_of(engine)}:{order.args.get('port', DEFAULT_PORT)}"
    env = laid_over(suite.gates[order.gate].settings.env, os.environ)
    return HostEvaluation(command, url, workspace.root, env)


def _job(suite: Suite, orders: Sequence[Order], store: Store, *, side_by_side: bool) -> Job:
    image = suite.image
    patched: Sequence[PatchedFile] = ()
    if any(order.probe == "identity" for order in orders):
        patched = patched_files(suite.recipe, suite.lock, store)
    command = [*image.entrypoint, *image.cmd]
    return Job(suite.facts, image.workdir or "/", command, patched, orders, side_by_side)


def _run_job(
    suite: Suite, job: Job, options: Sequence[str], engine: Engine
) -> Iterator[ProbeOutcome]:
    """Yield the outcomes of a job, and emit an event as each gate starts and ends."""
    unstarted = [order.gate for order in job.orders]

    def start(count: int) -> None:
        for name in unstarted[:count]:
            events.emit(events.Event("start", f"gate {name}"))
        del unstarted[:count]

    start(len(unstarted) if job.side_by_side else 1)
    python = suite.recipe.release.interpreter
    on_host = {one.gate: _evaluation(suite, one, engine) for one in job.orders if one.on_host}
    image = suite.image.id
    for outcome in run_in_container(engine, image, python, options, suite.payload, job, on_host):
        events.emit(events.Event("done", f"gate {outcome.gate}", seconds=outcome.seconds))
        start(1)
        yield outcome
