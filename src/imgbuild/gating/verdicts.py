"""Each gate's latest result on an image, which decides whether the image may still be synced."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from imgbuild.core.hashing import digest
from imgbuild.gating.api_keys import hide, keys_in
from imgbuild.gating.gate_files import mounted_files, own_probe_files
from imgbuild.gating.payload import Payload
from imgbuild.image.receipt import FAILURES, Receipt
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.release import Release
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.records import Durable
from imgbuild.store.store import Store

_OF_THE_CHECK = {"probe", "args", "scores"}
_OF_THE_SETUP = {"env", "mounts", "gpu", "network", "ipc", "memlock", "devices"}


class _Verdict(NamedTuple):
    state: str
    check: object
    """The gate's probe, arguments and limits."""
    setup: str | None = None
    """A digest of its container's settings, own files and excuses. Older stores lack it."""

    @property
    def is_failure(self) -> bool:
        return self.state in FAILURES


_VERDICTS = Durable("verdicts", dict[str, _Verdict])


@dataclass(frozen=True)
class Verdicts:
    store: Store
    workspace: Workspace
    identity: str
    payload: Payload
    excuses: Mapping[str, object] = field(default_factory=dict)
    """By probe, what the release lets pass outside the gate's own settings."""

    @classmethod
    def of(
        cls, recipe: Recipe, store: Store, identity: str, payload: Payload | None = None
    ) -> "Verdicts":
        payload = payload or Payload.of(recipe.workspace)
        return cls(store, recipe.workspace, identity, payload, _excuses(recipe.release))

    def note(self, receipt: Receipt, gates: Mapping[str, Gate]) -> None:
        """A gate that could not run keeps a failure, and a pass of the same definition."""
        verdicts = self._recorded()
        for result in receipt.gates:
            if not (gate := gates.get(name := result.gate)):
                continue
            earlier = verdicts.get(name)
            stands = earlier and (earlier.is_failure or self._is_same(earlier, name, gate))
            if result.state != "not-run" or not (stands or result.blocking):
                verdicts[name] = _Verdict(result.state, _check(gate), self._setup(name, gate))
        self.store.remember(_VERDICTS, self.identity, verdicts)

    def exist(self) -> bool:
        return self.store.recall(_VERDICTS, self.identity) is not None

    def failed(self) -> set[str]:
        return {name for name, verdict in self._recorded().items() if verdict.is_failure}

    def objections(self, gates: Mapping[str, Gate], *, is_current: bool) -> Iterator[str]:
        """An image of an earlier lock cannot be gated again, so only its failures count."""
        verdicts = self._recorded()
        for name, gate in gates.items():
            verdict = verdicts.get(name)
            if gate.advisory:
                continue
            if verdict and verdict.is_failure:
                if is_current or _masked(verdict.check, gate) == _check(gate):
                    yield f"it failed the gate {name}"
            elif is_current and not self._has_passed(verdicts, name, gate):
                yield f"it has not passed the gate {name} as it is now defined"

    def _has_passed(self, verdicts: Mapping[str, _Verdict], name: str, gate: Gate) -> bool:
        if verdict := verdicts.get(name):
            return (verdict.state == "pass" or gate.optional) and self._is_same(verdict, name, gate)
        # The first release recorded no results, and the second none for a gate that did not run.
        is_older = bool(verdicts) and not any(one.setup for one in verdicts.values())
        is_unrecorded = not self.exist() or (gate.optional and is_older)
        return is_unrecorded and not self._own_files(name, gate)

    def _is_same(self, verdict: _Verdict, name: str, gate: Gate) -> bool:
        if _masked(verdict.check, gate) != _check(gate):
            return False
        if verdict.setup is None:
            return not self._own_files(name, gate)
        return verdict.setup == self._setup(name, gate)

    def _setup(self, name: str, gate: Gate) -> str:
        settings = gate.model_dump(mode="json", include=_OF_THE_SETUP, exclude_defaults=True)
        if excuses := self.excuses.get(gate.probe or name):
            settings["excuses"] = excuses
        return digest(_masked(settings, gate), self._own_files(name, gate))

    def _own_files(self, name: str, gate: Gate) -> dict[str, str]:
        probe = own_probe_files(self.workspace, self.payload, name, gate)
        return probe | mounted_files(self.workspace, gate)

    def _recorded(self) -> dict[str, _Verdict]:
        return self.store.recall(_VERDICTS, self.identity) or {}


def _excuses(release: Release) -> dict[str, object]:
    excused = {name: build.excused for name, build in release.builds.items()}
    return {
        "arch": {name: sorted(one.targets) for name, one in excused.items() if one.targets},
        "symbols": {name: sorted(one.symbols) for name, one in excused.items() if one.symbols},
        "built_imports": release.accept.get("import"),
        "identity": release.accept.get("not-installed"),
    }


def _check(gate: Gate) -> object:
    return _masked(gate.model_dump(mode="json", include=_OF_THE_CHECK, exclude_defaults=True), gate)


def _masked(check: object, gate: Gate) -> object:
    """Hide the gate's API keys, which a record of an earlier version may still hold."""
    if isinstance(check, dict):
        return {name: _masked(value, gate) for name, value in check.items()}
    return hide(check, keys_in(gate)) if isinstance(check, str) else check
