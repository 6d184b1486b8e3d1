"""Carries out a plan: makes the machine ready for each batch, and has its outcomes judged."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from imgbuild.core.errors import Error, MissingResource
from imgbuild.engine.client import Engine
from imgbuild.gating.gpu.access import Access
from imgbuild.gating.gpu.machine import Machine, Shortage, examine, killed, need_of
from imgbuild.gating.judge import Judge
from imgbuild.gating.ledger import Ledger
from imgbuild.gating.messages import ProbeOutcome
from imgbuild.gating.plan import Batch, Plan
from imgbuild.gating.run import run_against, run_batch, run_from_outside
from imgbuild.gating.server import Serve, Server
from imgbuild.gating.suite import NamedGate, Suite
from imgbuild.image import jit
from imgbuild.image.receipt import Result, State
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Executor:
    suite: Suite
    engine: Engine
    store: Store
    judge: Judge
    ledger: Ledger

    def without_containers(self, plan: Plan, access: Access) -> list[Result]:
        """Return a result for each gate of a plan that is in none of its batches."""
        judge = self.judge
        results = list(plan.reused)
        results += [judge.of_shortage(gate, shortage) for gate, shortage in plan.short_of_room]
        results += [judge.not_run(gate, access.why_not) for gate in plan.without_gpu]
        if plan.from_outside:
            outcomes = run_from_outside(self.suite, plan.from_outside, self.engine)
            results += self._judged(outcomes, access, None)
        return results

    def on_cluster(self, gate: NamedGate, serve: Serve | None, earlier: Sequence[Result]) -> Result:
        """Return the result of a gate whose server runs on nodes, after all other gates."""
        if failed := [one.gate for one in earlier if one.blocking and one.state != "not-run"]:
            return self.judge.not_run(gate, f"no node is started, since {failed[0]} did not pass")
        if not serve:
            return self.judge.not_run(gate, "a cluster cannot be used here")
        server = serve(gate.name, gate.settings)
        result, has_measured = on_server(gate, server, self.judge, self.engine, self.store)
        self.ledger.add(result, None, has_measured=has_measured)
        return result

    def in_container(self, batch: Batch, access: Access) -> list[Result]:
        """Run the gates of a batch for which the machine has room, and return all results."""
        if not batch.uses_gpu:
            return self._with_jit_caches(batch, access, None)
        # Without the lock, two builds could check at the same moment, and both find room.
        waiting = "waiting for another build's gates to leave the GPU"
        with self.store.locked(f"gpu {self.engine.info['ID']}", waiting=waiting):
            before = examine(self.suite.recipe, self.suite.image, self.engine, access)
            results, fitting = [], []
            for gate in batch.gates:
                if shortage := before.shortage(need_of(gate.name, gate.settings)):
                    results.append(self.judge.of_shortage(gate, shortage))
                else:
                    fitting.append(gate)
            if fitting:
                batch = replace(batch, gates=tuple(fitting))
                results += self._with_jit_caches(batch, access, before)
        return results

    def _with_jit_caches(
        self, batch: Batch, access: Access, before: Machine | None
    ) -> list[Result]:
        """Run a batch. With `keep_jit` it starts with the stored caches, and may add to them."""
        suite, engine, store = self.suite, self.engine, self.store
        if not batch.keeps_jit:
            return self._judged(run_batch(suite, batch, engine, store), access, before)
        name = jit.scratch_name()
        with jit.scratch_volume(engine, suite.image, name, store, access.gpu) as volume:
            batch = replace(batch, options=(*batch.options, *volume.mounts))
            results = self._judged(run_batch(suite, batch, engine, store), access, before)
            if not suite.lock.trial and all(result.state == "pass" for result in results):
                jit.keep(store, [volume], access.gpu)
        return results

    def _judged(
        self, outcomes: Iterator[ProbeOutcome], access: Access, before: Machine | None
    ) -> list[Result]:
        """Judge and record each outcome. `before` is the machine at the start of a GPU's batch."""
        results = []
        failed_on_gpu = []
        for outcome in outcomes:
            result = self.judge.of_outcome(outcome)
            if result.state == "pass":
                results.append(self._settled(outcome, result, access, None))
                continue
            # Whatever the cause turns out to be, no build may reuse an earlier pass now.
            self.ledger.forget_pass(self.suite.gates[result.gate], access.gpu)
            if before and not outcome.was_killed:
                failed_on_gpu.append((outcome, result))
            else:
                results.append(self._settled(outcome, result, access, _if_killed(outcome)))
        if before and failed_on_gpu:
            # The container has ended, so the memory that is still in use is not its own.
            after = examine(self.suite.recipe, self.suite.image, self.engine, access)
            for outcome, result in failed_on_gpu:
                need = need_of(result.gate, self.suite.gates[result.gate].settings)
                shortage = after.shortage_behind(_all_output(outcome), need, before)
                results.append(self._settled(outcome, result, access, shortage))
        return results

    def _settled(
        self, outcome: ProbeOutcome, result: Result, access: Access, shortage: Shortage | None
    ) -> Result:
        """Record a result, unless a shortage explains it: that says nothing about the image."""
        if shortage:
            return self.judge.explained_by(result, shortage)
        self.ledger.add(result, access.gpu, has_measured=outcome.state == "pass")
        return result


def on_server(
    gate: NamedGate,
    starting: AbstractContextManager[Server],
    judge: Judge,
    engine: Engine,
    store: Store,
) -> tuple[Result, bool]:
    """Return a gate's result on a server, and whether its probe finished measuring."""
    try:
        with starting as server:
            outcome = run_against(judge.suite, gate, server, engine, store)
    except Shortage as shortage:
        return judge.of_shortage(gate, shortage), False
    except Error as error:
        state: State = "not-run" if isinstance(error, MissingResource) else "error"
        return judge.of_error(gate, state, error), False
    result = judge.of_outcome(outcome)
    if result.state != "pass" and (
        cause := _if_killed(outcome) or server.shortage_behind(_all_output(outcome))
    ):
        return judge.explained_by(result, cause), False
    return result, outcome.state == "pass"


def _all_output(outcome: ProbeOutcome) -> str:
    return f"{outcome.output}\n{outcome.detail}"


def _if_killed(outcome: ProbeOutcome) -> Shortage | None:
    return killed("a process of the gate") if outcome.was_killed else None
