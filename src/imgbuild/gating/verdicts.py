"""Each gate's latest result on an image, which decides whether the image may still be synced."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from imgbuild.core.hashing import digest
from imgbuild.gating.api_keys import hide, keys_in
from imgbuild.gating.gate_files import mounted_files, own_probe_files
from imgbuild.gating.payload import Payload
from imgbuild.image.receipt import FAILURES, Result
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.release import Release
from imgbuild.recipe.workspace import Workspace
from imgbuild.store import older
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
    failures: int = 0
    """How often the gate has failed on the image. It shows a run that another one has failed."""

    @property
    def is_failure(self) -> bool:
        return self.state in FAILURES


_Record = dict[str, _Verdict]
_VERDICTS = Durable("verdicts", _Record)


@dataclass(frozen=True)
class Verdicts:
    """An image's verdicts, as they were when a command began to use them."""

    store: Store
    workspace: Workspace
    identity: str
    payload: Payload
    excuses: Mapping[str, object]
    """By probe, what the release lets pass outside the gate's own settings."""
    at_start: Mapping[str, _Verdict] | None
    """None if the store has no record of the image."""

    @classmethod
    def of(
        cls, recipe: Recipe, store: Store, identity: str, payload: Payload | None = None
    ) -> "Verdicts":
        payload = payload or Payload.of(recipe.workspace)
        recorded = store.recall(_VERDICTS, identity)
        return cls(store, recipe.workspace, identity, payload, _excuses(recipe.release), recorded)

    def exist(self) -> bool:
        return self.at_start is not None

    def failed(self) -> set[str]:
        """Return the gates whose latest result was a failure when this command began."""
        return {name for name, verdict in (self.at_start or {}).items() if verdict.is_failure}

    def failed_meanwhile(self) -> set[str]:
        """Return the gates that have failed since this command began, in any command."""
        return self._failed_since_start(self.store.recall(_VERDICTS, self.identity) or {})

    def note(self, results: Sequence[Result], gates: Mapping[str, Gate]) -> None:
        """Record some results. Only a failure is recorded for a gate that has failed meanwhile."""
        definitions = {
            name: (_check(gates[name]), self._setup(name, gates[name]))
            for name in (result.gate for result in results)
        }

        def with_results(recorded: _Record | None) -> _Record:
            verdicts = dict(recorded or {})
            overruled = self._failed_since_start(verdicts)
            for result in results:
                name = result.gate
                earlier = verdicts.get(name)
                is_failure = result.state in FAILURES
                if is_failure or not (name in overruled or self._stays(earlier, result, gates)):
                    failures = (earlier.failures if earlier else 0) + is_failure
                    verdicts[name] = _Verdict(result.state, *definitions[name], failures)
            return verdicts

        recorded = self.store.recall(_VERDICTS, self.identity)
        if with_results(recorded) != recorded:  # A build that reuses every result writes nothing.
            self.store.update(_VERDICTS, self.identity, with_results)

    def objections(self, gates: Mapping[str, Gate], *, is_current: bool) -> Iterator[str]:
        """Yield each reason not to send the image to a node.

        `is_current` says that it was built from the present lock. Another image cannot be gated
        again, so only its failures count.
        """
        for name, gate in gates.items():
            verdict = (self.at_start or {}).get(name)
            if gate.advisory:
                continue
            if verdict and verdict.is_failure:
                if is_current or _masked(verdict.check, gate) == _check(gate):
                    yield f"it failed the gate {name}"
            elif is_current and not self._has_passed(verdict, name, gate):
                yield f"it has not passed the gate {name} as it is now defined"

    def _failed_since_start(self, verdicts: Mapping[str, _Verdict]) -> set[str]:
        counts = {name: verdict.failures for name, verdict in (self.at_start or {}).items()}
        return {name for name, now in verdicts.items() if now.failures != counts.get(name, 0)}

    def _stays(self, earlier: _Verdict | None, result: Result, gates: Mapping[str, Gate]) -> bool:
        """Return whether a gate that could not run keeps what was recorded for it."""
        if result.state != "not-run":
            return False
        name = result.gate
        stands = earlier and (earlier.is_failure or self._is_same(earlier, name, gates[name]))
        return bool(stands) or result.blocking

    def _has_passed(self, verdict: _Verdict | None, name: str, gate: Gate) -> bool:
        if verdict:
            return (verdict.state == "pass" or gate.optional) and self._is_same(verdict, name, gate)
        setups = None if self.at_start is None else [one.setup for one in self.at_start.values()]
        is_unrecorded = older.may_lack_a_verdict(setups, is_optional=gate.optional)
        return is_unrecorded and not self._may_have_changed(name, gate)

    def _is_same(self, verdict: _Verdict, name: str, gate: Gate) -> bool:
        """Return whether a verdict is of the gate as it is now defined."""
        if _masked(verdict.check, gate) != _check(gate):
            return False
        if verdict.setup is None:
            return not self._may_have_changed(name, gate)
        return verdict.setup == self._setup(name, gate)

    def _may_have_changed(self, name: str, gate: Gate) -> bool:
        """Return whether a gate reads files of the user's, of which older records have no hash."""
        own = [
            file
            for file in self.payload.own
            if not older.is_released_probe(file, self.payload.code.get(file, b""))
        ]
        return bool(self._own_files(own, name, gate))

    def _setup(self, name: str, gate: Gate) -> str:
        settings = gate.model_dump(mode="json", include=_OF_THE_SETUP, exclude_defaults=True)
        if excuses := self.excuses.get(gate.probe or name):
            settings["excuses"] = excuses
        return digest(_masked(settings, gate), self._own_files(self.payload.own, name, gate))

    def _own_files(self, own: Sequence[str], name: str, gate: Gate) -> dict[str, str]:
        return own_probe_files(self.payload, own, name, gate) | mounted_files(self.workspace, gate)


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
    """Hide the gate's API keys in some settings. A record of a released version may hold them."""
    if isinstance(check, dict):
        return {name: _masked(value, gate) for name, value in check.items()}
    return hide(check, keys_in(gate)) if isinstance(check, str) else check
