"""Runs a release's gates on an image, in as few containers as their settings allow."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild import events
from imgbuild.cuda.arch import Arch
from imgbuild.display import redact
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.errors import BadInput, did_you_mean
from imgbuild.hashing import digest
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, in_group
from imgbuild.recipe.release import Gate
from imgbuild.store.files import Store, write
from imgbuild.verify import probes, settings
from imgbuild.verify.base import base_layers
from imgbuild.verify.container import bind_mount, lacks_python, run_in_container
from imgbuild.verify.gpu import Access, find_gpu
from imgbuild.verify.outside import check_arch
from imgbuild.verify.payload import Payload
from imgbuild.verify.receipt import Receipt, Result, State

_NO_PYTHON = "not checked: the probe needs Python 3.10 or later, and the image has none"


@dataclass(frozen=True)
class Gatekeeper:
    recipe: Recipe
    lock: Lock
    image: Image
    engine: Engine
    store: Store
    offline: bool = True

    def run(self, *, reuse: bool, only: Collection[str] = ()) -> Receipt:
        """With `reuse`, a gate that has passed on this image, GPU and driver is not run again,
        unless it can see more than the image."""
        everything = self._gates
        for name in set(only) - {settings.NAME, *everything}:
            advice = did_you_mean(name, [settings.NAME, *everything])
            raise BadInput(f"{self.recipe.name} has no gate '{name}'", advice)
        gates = {name: gate for name, gate in everything.items() if not only or name in only}
        wants_gpu = any(gate.gpu for gate in gates.values())
        access = find_gpu(self.recipe, self.image, self.engine) if wants_gpu else Access()

        results: dict[str, Result] = {}
        containers: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name, gate in gates.items():
            reusable = reuse and not gate.mounts and gate.network == "none"
            earlier = self.store.recall("receipts", self._key(name, access)) if reusable else None
            if gate.gpu and not access.gpu:
                results[name] = self._result(name, "not-run", access.why_not)
            elif earlier and earlier["state"] == "pass":
                results[name] = Result.model_validate(earlier | {"reused": True})
            elif self._wants_absent_python(name):
                results[name] = self._without_python(name)
                self.store.remember("receipts", self._key(name, access), results[name].plain())
            else:
                containers[self._options(name, access)].append(name)
        if containers:
            self.engine.sweep()
        for options, names in containers.items():
            for result in self._run_together(names, options):
                self.store.remember("receipts", self._key(result.gate, access), result.plain())
                results[result.gate] = result

        base = partial(base_layers, self.lock, self.engine, self.store, offline=self.offline)
        first = settings.check_settings(self.recipe, self.lock, self.image, base)
        ordered = (first, *(results[name] for name in gates))
        identity = self.image.identity
        return Receipt(release=self.recipe.name, identity=identity, gpu=access.gpu, gates=ordered)

    @cached_property
    def _gates(self) -> dict[str, Gate]:
        return self.recipe.gates_for(compiled=bool(self._compiled), lock=self.lock)

    @cached_property
    def _compiled(self) -> list[str]:
        """The names under which our compiling stages list their files."""
        wheels = in_group(self.lock.wheels, "run")
        sdists = (f"sdist.{name}" for name, pin in wheels.items() if pin.is_sdist)
        return [*self.recipe.release.builds, *sdists]

    @cached_property
    def _payload(self) -> Payload:
        return Payload.of(self.recipe.workspace)

    def _is_default(self, name: str) -> bool:
        return name not in self.recipe.release.gates

    def _wants_absent_python(self, name: str) -> bool:
        """Only a default gate is excused, and only where the release promises no Python."""
        release = self.recipe.release
        if release.python or release.overlay or not self._is_default(name):
            return False
        ask = partial(lacks_python, self.engine, self.image.id, release.interpreter)
        return self.store.memo("lacks-python", self.image.identity, ask)

    def _without_python(self, name: str) -> Result:
        if name != "arch":
            return self._result(name, "not-run", _NO_PYTHON)
        with events.step(f"gate {name}"):
            state, detail = check_arch(self.engine, self.image, Arch.parse(self.lock.cuda_arch))
        return self._result(name, state, detail)

    @cached_property
    def _facts(self) -> dict[str, Any]:
        python = self.recipe.release.python
        overrides = map(Requirement, python.overrides if python else ())
        return {
            "arch": self.lock.cuda_arch,
            "lock": self.lock.plain(),
            "excluded": python.exclude if python else (),
            "overridden": [canonicalize_name(override.name) for override in overrides],
            "compiled": self._compiled,
        }

    @cached_property
    def _common(self) -> str:
        """Any probe may import any other file, so each is part of every gate's definition."""
        return digest(self._facts, self._payload.digest())

    def _definition(self, name: str) -> str:
        return digest(name, self._gates[name].plain(), self._is_default(name), self._common)

    def _key(self, name: str, access: Access) -> object:
        gpu = access.gpu.plain() if access.gpu and self._gates[name].gpu else None
        return [self.image.identity, self._definition(name), gpu]

    def _options(self, name: str, access: Access) -> tuple[str, ...]:
        gate = self._gates[name]
        # torch's and vLLM's workers need more than Docker's 64 MiB. A host's own limit is half its
        # memory, of which only what is written is used.
        options = [f"--network={gate.network}", f"--shm-size={self.engine.info['MemTotal'] // 2}"]
        if self.image.user and self._reads_every_file(name):
            options.append("--user=0")
        if gate.gpu:
            options.append(access.option)
        for target, source in gate.mounts.items():
            place = self.recipe.workspace.root / Path(source).expanduser()
            options.append(bind_mount(place, target))
        return tuple(options)

    def _reads_every_file(self, name: str) -> bool:
        """Some files that we built may be meant for root alone."""
        return (self._gates[name].probe or name) in ("arch", "symbols")

    def _run_together(self, names: list[str], options: tuple[str, ...]) -> Iterator[Result]:
        job = self._facts | {"gates": [self._order(name) for name in names]}
        python = self.recipe.release.interpreter
        outcomes = run_in_container(self.engine, self.image.id, python, options, self._payload, job)
        for name in names:
            with events.step(f"gate {name}"):
                outcome = next(outcomes)
            log = self.recipe.workspace.log(self.recipe.name, f"gate-{name}")
            state, detail = outcome["state"], outcome["detail"]
            write(log, redact(f"{outcome['output']}{state}: {detail}\n"))
            yield self._result(name, state, detail, outcome["seconds"], str(log))
        next(outcomes, None)  # Lets the container end by itself.

    def _order(self, name: str) -> dict[str, Any]:
        gate = self._gates[name]
        if "PYTHONOPTIMIZE" in gate.env:
            where = self.recipe.where("gates", name, "env", "PYTHONOPTIMIZE")
            events.warn(f"{where}: this would turn off every assert, so only a server gets it")
        return {
            "name": name,
            "probe": gate.probe or name,
            "args": probes.arguments(self.recipe, name, gate),
            "timeout": gate.timeout,
            "env": gate.env,
            "default": self._is_default(name),
        }

    def _result(
        self, name: str, state: State, detail: str, seconds: float = 0, log: str | None = None
    ) -> Result:
        gate = self._gates[name]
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
