"""Carries out a plan: makes the machine ready for each batch, and has its outcomes judged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.engine.client import Engine
from imgbuild.gating.definition import NamedGate
from imgbuild.gating.gpu.access import Access
from imgbuild.gating.gpu.machine import Machine, Shortage, examine, killed, need_of
from imgbuild.gating.judge import Judge
from imgbuild.gating.ledger import Ledger
from imgbuild.gating.messages import ProbeOutcome
from imgbuild.gating.plan import Batch, Plan
from imgbuild.gating.run import run_against, run_batch, run_from_outside
from imgbuild.gating.server import Reserve, Server
from imgbuild.gating.suite import Suite
from imgbuild.image import jit
from imgbuild.image.receipt import Result
from imgbuild.image.results import Gpus, Measurement
from imgbuild.store.store import Store


@dataclass(frozen=True)
class Executor:
    suite: Suite
    engine: Engine
    store: Store
    judge: Judge
    ledger: Ledger
    reuse: bool

    def decided(self, gate: NamedGate, available: Gpus) -> Result | None:
        """Return the result of a gate that need not run on some GPUs, or cannot pass there."""
        gpus = _used_by(gate, available)
        # If its JIT cache is gone, the gate runs to make it again.
        has_cache = not gate.settings.keep_jit or jit.stored_cache(
            self.store, self.suite.image, available[0]
        )
        if self.reuse and has_cache and (run := self.ledger.reusable(gate, gpus)):
            return self.judge.of_earlier(run)
        return self.judge.without_baseline(gate, gpus)

    def without_containers(self, plan: Plan, access: Access) -> list[Result]:
        """Return a result for each gate of a plan that is in none of its batches."""
        judge = self.judge
        results = list(plan.decided)
        results += [judge.of_shortage(gate, shortage) for gate, shortage in plan.short_of_room]
        results += [judge.not_run(gate, access.why_not) for gate in plan.without_gpu]
        if plan.from_outside:
            outcomes = run_from_outside(self.suite, plan.from_outside, self.engine)
            results += self._judged(outcomes, access, None)
        return results

    def on_cluster(
        self, gate: NamedGate, reserve: Reserve | None, earlier: Sequence[Result]
    ) -> Result:
        """Return the result of a gate whose server runs on nodes, after all other gates."""
        judge = self.judge
        if failed := [one.gate for one in earlier if one.blocking and one.state != "not-run"]:
            return judge.not_run(gate, f"no node is started, since {failed[0]} did not pass")
        if not reserve:
            return judge.not_run(gate, "a cluster cannot be used here")
        gpus: Gpus = ()
        try:
            with reserve(gate.name, gate.settings) as nodes:
                gpus = nodes.gpus
                self.ledger.also_on(nodes.names)
                if result := self.decided(gate, gpus):
                    return result
                with nodes.serving() as server:
                    outcome = run_against(self.suite, gate, server, self.engine, self.store)
                    state, _ = judge.verdict(outcome, _used_by(gate, gpus))
                    if state == "pass":
                        server.keep_jit_caches()
                return self._on_server(outcome, gpus, server)
        except Shortage as shortage:
            return judge.of_shortage(gate, shortage)
        except MissingResource as error:
            return judge.of_error(gate, "not-run", error)
        except CheckFailed as error:
            return self.ledger.add(gate, judge.of_error(gate, "error", error), gpus).result

    def _on_server(self, outcome: ProbeOutcome, gpus: Gpus, server: Server) -> Result:
        run = self._recorded(outcome, gpus)
        if not run.has_failed:
            return run.result
        return self._explained(
            run, _if_killed(outcome) or server.shortage_behind(_all_output(outcome))
        )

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
            run = self._recorded(outcome, (access.gpu,))
            if not run.has_failed:
                results.append(run.result)
            elif before and not outcome.was_killed:
                failed_on_gpu.append((outcome, run))
            else:
                results.append(self._explained(run, _if_killed(outcome)))
        if before and failed_on_gpu:
            # The container has ended, so the memory that is still in use is not its own.
            after = examine(self.suite.recipe, self.suite.image, self.engine, access)
            for outcome, run in failed_on_gpu:
                need = need_of(run.gate, self.suite.gates[run.gate].settings)
                shortage = after.shortage_behind(_all_output(outcome), need, before)
                results.append(self._explained(run, shortage))
        return results

    def _recorded(self, outcome: ProbeOutcome, available: Gpus) -> Measurement:
        gate = self.suite.gates[outcome.gate]
        gpus = _used_by(gate, available)
        result = self.judge.of_outcome(outcome, gpus)
        return self.ledger.add(gate, result, gpus, self.judge.for_the_record(outcome))

    def _explained(self, failure: Measurement, shortage: Shortage | None) -> Result:
        """Withdraw a failure if a shortage explains it: that says nothing about the image."""
        if not shortage:
            return failure.result
        result = self.judge.explained_by(failure.result, shortage)
        self.ledger.withdraw(failure, result)
        return result


def _used_by(gate: NamedGate, available: Gpus) -> Gpus:
    return available if gate.settings.gpu or gate.settings.cluster else ()


def _all_output(outcome: ProbeOutcome) -> str:
    return f"{outcome.output}\n{outcome.detail}"


def _if_killed(outcome: ProbeOutcome) -> Shortage | None:
    return killed("a process of the gate") if outcome.was_killed else None
