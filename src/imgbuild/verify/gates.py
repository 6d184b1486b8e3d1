"""Runs a release's gates on an image, in as few containers as their settings allow."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from imgbuild import events
from imgbuild.display import redact
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.errors import BadInput, did_you_mean
from imgbuild.hashing import digest, sha256
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.release import Gate
from imgbuild.store.files import Store, write
from imgbuild.verify import probes, settings
from imgbuild.verify.container import bind_mount, probe_files, run_in_container
from imgbuild.verify.gpu import Access, find_gpu
from imgbuild.verify.receipt import Receipt, Result, State


@dataclass(frozen=True)
class Gatekeeper:
    recipe: Recipe
    lock: Lock
    image: Image
    engine: Engine
    store: Store

    def run(self, *, reuse: bool, only: Collection[str] = ()) -> Receipt:
        """With `reuse`, a gate that has passed on this image, GPU and driver is not run again."""
        everything = self.recipe.gates
        for name in set(only) - {settings.NAME, *everything}:
            advice = did_you_mean(name, [settings.NAME, *everything])
            raise BadInput(f"{self.recipe.name} has no gate '{name}'", advice)
        gates = {name: gate for name, gate in everything.items() if not only or name in only}
        wants_gpu = any(gate.gpu for gate in gates.values())
        access = find_gpu(self.recipe, self.image, self.engine) if wants_gpu else Access()

        results: dict[str, Result] = {}
        containers: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name, gate in gates.items():
            earlier = self.store.recall("receipts", self._key(name, access)) if reuse else None
            if gate.gpu and not access.gpu:
                results[name] = self._result(name, "not-run", access.why_not)
            elif earlier and earlier["state"] == "pass":
                results[name] = Result.model_validate(earlier | {"reused": True})
            else:
                containers[self._options(gate, access)].append(name)
        if containers:
            self.engine.sweep()
        for options, names in containers.items():
            for result in self._run_together(names, options):
                self.store.remember("receipts", self._key(result.gate, access), result.plain())
                results[result.gate] = result

        first = settings.check_settings(self.recipe, self.lock, self.image, self.engine)
        ordered = (first, *(results[name] for name in gates))
        identity = self.image.identity
        return Receipt(release=self.recipe.name, identity=identity, gpu=access.gpu, gates=ordered)

    @cached_property
    def _files(self) -> dict[str, bytes]:
        return probe_files(self.recipe.workspace)

    @cached_property
    def _facts(self) -> dict[str, Any]:
        python = self.recipe.release.python
        return {
            "arch": self.lock.cuda_arch,
            "lock": self.lock.plain(),
            "excluded": python.exclude if python else (),
        }

    @cached_property
    def _common(self) -> str:
        """Any probe may import any other file, so each is part of every gate's definition."""
        return digest(self._facts, {name: sha256(content) for name, content in self._files.items()})

    def _definition(self, name: str) -> str:
        return digest(name, self.recipe.gates[name].plain(), self._common)

    def _key(self, name: str, access: Access) -> object:
        gpu = access.gpu.plain() if access.gpu and self.recipe.gates[name].gpu else None
        return [self.image.identity, self._definition(name), gpu]

    def _options(self, gate: Gate, access: Access) -> tuple[str, ...]:
        options = [f"--network={gate.network}"]
        if gate.gpu:
            options += [access.option, "--shm-size=8g"]
        for target, source in gate.mounts.items():
            place = self.recipe.workspace.root / Path(source).expanduser()
            options.append(bind_mount(place, target))
        return tuple(options)

    def _run_together(self, names: list[str], options: tuple[str, ...]) -> Iterator[Result]:
        job = self._facts | {"gates": [self._order(name) for name in names]}
        python = self.recipe.release.interpreter
        outcomes = run_in_container(self.engine, self.image.id, python, options, self._files, job)
        for name in names:
            with events.step(f"gate {name}"):
                outcome = next(outcomes)
            log = self.recipe.workspace.log(self.recipe.name, f"gate-{name}")
            state, detail = outcome["state"], outcome["detail"]
            write(log, redact(f"{outcome['output']}{state}: {detail}\n"))
            yield self._result(name, state, detail, outcome["seconds"], str(log))
        next(outcomes, None)  # Lets the container end by itself.

    def _order(self, name: str) -> dict[str, Any]:
        gate = self.recipe.gates[name]
        return {
            "name": name,
            "probe": gate.probe or name,
            "args": probes.arguments(self.recipe, name, gate),
            "timeout": gate.timeout,
            "env": gate.env,
        }

    def _result(
        self, name: str, state: State, detail: str, seconds: float = 0, log: str | None = None
    ) -> Result:
        gate = self.recipe.gates[name]
        forgiven = state == "pass" or gate.advisory or (gate.optional and state == "not-run")
        return Result(
            gate=name,
            state=state,
            detail=redact(detail),
            seconds=round(seconds, 2),
            blocking=not forgiven,
            definition=self._definition(name),
            log=log,
        )
