"""Runs a release's gates on an image, and reuses what has passed before."""

from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.core import events, process
from imgbuild.core.errors import BadInput, Error, MissingResource, did_you_mean
from imgbuild.core.hashing import digest
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.gating import api_keys, checks, outside, scores, settings
from imgbuild.gating.base import base_layers
from imgbuild.gating.checks import PassedChecks
from imgbuild.gating.container import lacks_python, run_in_container
from imgbuild.gating.gpu.access import Access, find_gpu
from imgbuild.gating.gpu.machine import Machine, Shortage, examine, killed, need_of, shortage_hiding
from imgbuild.gating.judge import Judge
from imgbuild.gating.layers import Listings
from imgbuild.gating.options import gate_options
from imgbuild.gating.patched import patched_files
from imgbuild.gating.payload import Payload
from imgbuild.gating.schedule import Batch, batches, is_self_contained, with_progress
from imgbuild.gating.server import Running, Serve, Server, log_problems
from imgbuild.gating.verdicts import Verdicts
from imgbuild.image import jit
from imgbuild.image.receipt import Receipt, Result, State
from imgbuild.recipe import probes
from imgbuild.recipe.default_gates import is_gated, named_packages
from imgbuild.recipe.environment import laid_over
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, in_group
from imgbuild.store.records import Durable, Memo
from imgbuild.store.store import Store

_RESULTS = Durable("receipts", Result)
_LACKS_PYTHON = Memo("lacks-python", bool)


@dataclass(frozen=True)
class GateRunner:
    recipe: Recipe
    lock: Lock
    image: Image
    engine: Engine
    store: Store
    offline: bool = True
    top_layers: Callable[[], Listings] = dict
    serve: Serve | None = None
    """Starts the server of a gate that has a `cluster`."""
    against: str | None = None
    """The URL of a running server, for every gate that is run to check instead."""
    promoting: bool = False
    """The image is to be tagged, and this run has not built it."""

    def run(self, *, reuse: bool, only: Collection[str] = ()) -> Receipt:
        """With `reuse`, a gate that has passed on this image, GPU and driver is not run again,
        unless it can see more than the image. One that does run may skip unchanged files."""
        everything = self._gates
        for name in set(only) - {settings.NAME, *everything}:
            advice = did_you_mean(name, [settings.NAME, *everything])
            raise BadInput(f"{self.recipe.name} has no gate '{name}'", advice)
        gates = {name: gate for name, gate in everything.items() if not only or name in only}
        results = self._judge.read_baselines(gates, runs_the_image=not self.against)
        served = {
            n: g for n, g in gates.items() if (g.cluster or self.against) and n not in results
        }
        here = {name: gate for name, gate in gates.items() if name not in served | results}
        contained = {name: gate for name, gate in here.items() if is_self_contained(gate)}
        settled, waiting = self._sort(contained, Access(), reuse=reuse)
        results |= settled

        passed = PassedChecks(self.image, self.store, self.top_layers) if reuse else None
        wants_gpu = any(gate.gpu or gate.keep_jit for gate in here.values())
        find = partial(find_gpu, self.recipe, self.image, self.engine) if wants_gpu else Access
        work: list[Callable[[], Any]] = [find]
        work += [partial(self._run, batch, Access(), passed) for batch in waiting]
        access, *ended = process.parallel(lambda job: job(), work)

        # These would compete for the GPU, a port or a model's memory.
        others = {name: gate for name, gate in here.items() if name not in contained}
        settled, waiting = self._sort(others, access, reuse=reuse)
        ended += [self._run(batch, access, None) for batch in waiting]
        for more in (settled, *ended):
            results |= more

        base = partial(base_layers, self.lock, self.engine, self.store, offline=self.offline)
        first = settings.check_settings(
            self.recipe, self.lock, self.image, base, promoting=self.promoting
        )
        first = first.model_copy(update={"detail": self._judge.masked(first.detail)})
        for name in served:
            results[name] = self._on_server(name, [first, *results.values()])
        ordered = (first, *(results[name] for name in gates))
        identity = self.image.identity
        return Receipt(release=self.recipe.name, identity=identity, gpu=access.gpu, gates=ordered)

    def _sort(
        self, gates: Mapping[str, Gate], access: Access, *, reuse: bool
    ) -> tuple[dict[str, Result], list[Batch]]:
        """Split the gates into results that need no container, and batches for the rest."""
        results = {}
        # A JIT cache is kept under the GPU's name, so that gate must know the GPU too.
        asking = [name for name, gate in gates.items() if gate.gpu or gate.keep_jit]
        shortage = shortage_hiding(self.engine, access) if asking else None
        for name, gate in gates.items():
            is_cold = gate.keep_jit and not jit.stored_cache(self.store, self.image, access.gpu)
            has_failed = name in self._judge.failed_before
            reusable = reuse and not (
                gate.depends_on_host or is_cold or has_failed or self._judge.baselines.get(name)
            )
            earlier = self.store.recall(_RESULTS, self._key(name, access)) if reusable else None
            if shortage and name in asking:
                results[name] = self._judge.of_shortage(name, shortage)
            elif gate.gpu and not access.gpu:
                results[name] = self._judge.result(name, "not-run", access.why_not)
            elif earlier and earlier.state == "pass":
                results[name] = earlier.model_copy(update={"reused": True})
            elif self._is_judged_outside(name):
                results[name] = self._from_outside(name)
                self.store.remember(_RESULTS, self._key(name, access), results[name])
        waiting = {name: gate for name, gate in gates.items() if name not in results}
        if waiting:
            self.engine.sweep()
        options = {name: self._options(name, access) for name in waiting}
        return results, batches(self.recipe.workspace, waiting, options)

    def _on_server(self, name: str, earlier: list[Result]) -> Result:
        gate = self._gates[name]
        failed = [r.gate for r in earlier if r.blocking and r.state != "not-run"]
        if failed and not self.against:
            return self._judge.result(
                name, "not-run", f"no node is started, since {failed[0]} did not pass"
            )
        if not (self.against or self.serve):
            return self._judge.result(name, "not-run", "a cluster cannot be used here")
        try:
            with (
                self.serve(name, gate)
                if self.serve and not self.against
                else nullcontext(Running(str(self.against))) as server
            ):
                outcome = self._checked(name, server)
        except Shortage as error:
            return self._judge.of_shortage(name, error)
        except Error as error:
            state: State = "not-run" if isinstance(error, MissingResource) else "error"
            return self._judge.of_error(name, state, error)
        result = self._judge.of_outcome(outcome)
        if result.state != "pass":
            output = _all_output(outcome)
            if shortage := _if_killed(outcome) or server.shortage_behind(output):
                return self._judge.explained_by(result, shortage)
        if not self.against:
            self._judge.keep_scores(outcome, result)
        return result

    def _checked(self, name: str, server: Server) -> dict[str, Any]:
        """The probe's outcome, plus the checks of the server that can only be made from the
        host."""
        order = self._order(name)
        order["server"] = server.url
        # Only here does a key from the caller's environment enter a container.
        order["api_keys"] = api_keys.known_keys(self._gates[name], self.image)
        patterns = [order["args"].pop(key, ()) for key in ("log_has", "log_lacks")]
        job = self._job([order], side_by_side=False)
        options = self._options(name, None)
        python = self.recipe.release.interpreter
        outcomes = run_in_container(self.engine, self.image.id, python, options, self._payload, job)
        [outcome] = with_progress(Batch((name,), side_by_side=False), outcomes)
        if outcome["state"] != "pass":
            return outcome
        if (logs := server.logs()) is None:
            unread = "; its log was not checked" if any(patterns) else ""
            return outcome | {"detail": outcome["detail"] + unread}
        if problems := list(log_problems(logs, *patterns)):
            return outcome | {"state": "fail", "detail": "\n".join(problems)}
        server.confirm()
        return outcome

    @cached_property
    def verdicts(self) -> Verdicts:
        """With the probes as this runner has read them, since a file may be saved meanwhile."""
        return Verdicts.of(self.recipe, self.store, self.image.identity, self._payload)

    @cached_property
    def _judge(self) -> Judge:
        known = scores.Scores(self.recipe, self.engine, self.store, self._payload)
        failed = self.verdicts.failed()
        return Judge(self.recipe, self.image, self._gates, known, self._definition, failed)

    @cached_property
    def _gates(self) -> dict[str, Gate]:
        return self.recipe.gates_for(lock=self.lock)

    @cached_property
    def _payload(self) -> Payload:
        return Payload.of(self.recipe.workspace)

    def _is_default(self, name: str) -> bool:
        return name not in self.recipe.release.gates

    def _is_judged_outside(self, name: str) -> bool:
        """Whether it is one of the default probes, and the image has no Python to run it."""
        release = self.recipe.release
        probe = self._gates[name].probe or name
        is_ours = self._is_default(name) or self.recipe.workspace.is_built_in(f"gates/{probe}.py")
        if release.python or release.overlay or not (is_ours and probe in outside.PROBES):
            return False
        ask = partial(lacks_python, self.engine, self.image.id, release.interpreter)
        return self.store.memo(_LACKS_PYTHON, self.image.identity, ask)

    def _from_outside(self, name: str) -> Result:
        gate = self._gates[name]
        with events.step(f"gate {name}"):
            arguments = probes.arguments(self.recipe, name, gate)
            state, detail = self._outside.check(gate.probe or name, arguments)
        outcome = {"gate": name, "state": state, "detail": detail, "seconds": 0, "output": ""}
        return self._judge.of_outcome(outcome)

    @cached_property
    def _outside(self) -> outside.Outside:
        release = self.recipe.release
        return outside.Outside(self.engine, self.image, release, self.lock, self._payload)

    def _job(self, orders: Collection[dict[str, Any]], *, side_by_side: bool) -> dict[str, Any]:
        """What a container is told. The image and the lock decide all that is not in `_facts`."""
        has_identity = any(order["probe"] == "identity" for order in orders)
        patched = patched_files(self.recipe, self.lock, self.store) if has_identity else []
        return self._facts | {
            "gates": list(orders),
            "side_by_side": side_by_side,
            "workdir": self.image.workdir or "/",
            "command": [*self.image.entrypoint, *self.image.cmd],
            "patched_files": patched,
        }

    @cached_property
    def _facts(self) -> dict[str, Any]:
        python = self.recipe.release.python
        overrides = map(Requirement, (*python.overrides, *python.upgrades) if python else ())
        builds = self.recipe.release.builds
        wheels = {n for n, pin in in_group(self.lock.wheels, "run").items() if not pin.is_sdist}
        named = sorted(wheels & named_packages(self.recipe.release).keys())
        accepted = self.recipe.release.accept
        return {
            "arch": self.lock.cuda_arch,
            "lock": self.lock.plain(),
            "excluded": python.exclude if python else (),
            "overridden": [canonicalize_name(override.name) for override in overrides],
            "compiled": self.recipe.compiled(self.lock),
            "excused": {name: build.excused.plain() for name, build in builds.items()},
            "named_wheels": named,
            "gated_wheels": list(filter(is_gated, named)),
            "accepted": {kind: accepted.get(kind, ()) for kind in ("import", "not-installed")},
        }

    @cached_property
    def _common(self) -> str:
        return digest(self._facts, self._code)

    @cached_property
    def _code(self) -> str:
        """Any probe may import any other file, so each is part of every gate's definition."""
        return self._payload.digest()

    def _definition(self, name: str) -> str:
        return digest(name, self._gates[name].plain(), self._is_default(name), self._common)

    def _key(self, name: str, access: Access) -> object:
        gpu = access.gpu.plain() if access.gpu and self._gates[name].gpu else None
        return [self.image.identity, self._definition(name), gpu]

    def _options(self, name: str, access: Access | None) -> tuple[str, ...]:
        """With no `access`, the container only talks to a server."""
        gate = self._gates[name]
        options = gate_options(self.recipe, name, gate, self.image, self.engine, access)
        if gate.keep_jit and access:
            options += jit.Volume(self.engine, self.image, self._jit_volume).mounts
        return tuple(options)

    @cached_property
    def _jit_volume(self) -> str:
        return jit.scratch_name()

    def _examine(self, access: Access) -> Machine:
        return examine(self.recipe, self.image, self.engine, access)

    def _run(self, batch: Batch, access: Access, passed: PassedChecks | None) -> dict[str, Result]:
        """Run those gates of a batch for which the machine has room."""
        if not self._gates[batch.names[0]].gpu:
            return self._run_with_caches(batch, access, passed, None)
        # Two builds that checked at the same moment would both find room.
        waiting = "waiting for another build's gates to leave the GPU"
        with self.store.locked(f"gpu {self.engine.info['ID']}", waiting=waiting):
            before = self._examine(access)
            results = {
                name: self._judge.of_shortage(name, shortage)
                for name in batch.names
                if (shortage := before.shortage(need_of(name, self._gates[name])))
            }
            if names := tuple(name for name in batch.names if name not in results):
                results |= self._run_with_caches(replace(batch, names=names), access, None, before)
        return results

    def _run_with_caches(
        self, batch: Batch, access: Access, passed: PassedChecks | None, before: Machine | None
    ) -> dict[str, Result]:
        if not self._gates[batch.names[0]].keep_jit:
            return self._run_batch(batch, access, passed, before)
        with jit.scratch_volume(
            self.engine, self.image, self._jit_volume, self.store, access.gpu
        ) as volume:
            results = self._run_batch(batch, access, passed, before)
            if not self.lock.trial and all(result.state == "pass" for result in results.values()):
                jit.keep(self.store, [volume], access.gpu)
        return results

    def _run_batch(
        self, batch: Batch, access: Access, passed: PassedChecks | None, before: Machine | None
    ) -> dict[str, Result]:
        """`before` is the machine as the batch found it, if the batch uses the GPU."""
        orders = {name: self._order(name) for name in batch.names}
        job = self._job(orders.values(), side_by_side=batch.side_by_side)
        reusing = [name for name, order in orders.items() if order["probe"] in checks.PROBES]
        if passed and batch.side_by_side and reusing and (layers := passed.layers()):
            job["layers"] = layers
            for name in reusing:
                orders[name]["earlier"] = passed.recall(self._checks_definition(name))

        python = self.recipe.release.interpreter
        options = self._options(batch.names[0], access)
        outcomes = run_in_container(self.engine, self.image.id, python, options, self._payload, job)
        results: dict[str, Result] = {}

        def record(outcome: dict[str, Any]) -> None:
            name = outcome["gate"]
            self._judge.keep_scores(outcome, results[name])
            self.store.remember(_RESULTS, self._key(name, access), results[name])
            if passed and "earlier" in orders[name] and outcome["state"] == "pass":
                passed.remember(self._checks_definition(name), outcome.get("checks", []))
            elif name in reusing and "earlier" not in orders[name] and outcome["state"] != "pass":
                checks.forget_all(self.store)

        on_gpu = []
        for outcome in with_progress(batch, outcomes):
            result = results[outcome["gate"]] = self._judge.of_outcome(outcome)
            if result.state == "pass":
                record(outcome)
                continue
            # Whatever the cause turns out to be, no build may reuse an earlier pass now.
            self.store.forget(_RESULTS, self._key(result.gate, access))
            if shortage := _if_killed(outcome):
                results[result.gate] = self._judge.explained_by(result, shortage)
            elif before:
                on_gpu.append(outcome)
            else:
                record(outcome)
        # The container has ended, so the memory that is still in use is not its own.
        after = self._examine(access) if on_gpu else None
        for outcome in on_gpu:
            assert before and after
            name = outcome["gate"]
            need = need_of(name, self._gates[name])
            if shortage := after.shortage_behind(_all_output(outcome), need, before):
                results[name] = self._judge.explained_by(results[name], shortage)
            else:
                record(outcome)
        return results

    def _checks_definition(self, name: str) -> str:
        """Without the lock, which each patch changes. A check's own key holds what it expects."""
        gate = self._gates[name]
        excuses = self.verdicts.excuses.get(gate.probe or name)
        return digest(name, gate.plain(), excuses, self.recipe.release.interpreter, self._code)

    def _order(self, name: str) -> dict[str, Any]:
        gate = self._gates[name]
        return {
            "name": name,
            "probe": gate.probe or name,
            "args": probes.arguments(self.recipe, name, gate, has_server=bool(self.against)),
            "limited": list(gate.scores),
            "timeout": gate.timeout,
            "env": laid_over(gate.env, self.image.env),
            "default": self._is_default(name),
            "gpu": gate.gpu,
        }


def _all_output(outcome: dict[str, Any]) -> str:
    return f"{outcome['output']}\n{outcome['detail']}"


def _if_killed(outcome: dict[str, Any]) -> Shortage | None:
    return killed("a process of the gate") if outcome.get("killed") else None
