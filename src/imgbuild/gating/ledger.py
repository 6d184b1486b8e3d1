"""Records the results of one run in the store, and finds the passes that a run may reuse.

Several commands may gate one image at the same time. A failure is recorded at once, and a pass
counts only if its gate has not failed on the image since the run began.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from imgbuild.engine.image import LOCK_LABEL
from imgbuild.gating.scores import Scores
from imgbuild.gating.suite import NamedGate, Suite
from imgbuild.gating.verdicts import Verdicts
from imgbuild.image import jit
from imgbuild.image.receipt import FAILURES, Gpu, Result
from imgbuild.recipe.gate import Gate
from imgbuild.store.records import Durable
from imgbuild.store.store import Store

_PASSES = Durable("receipts", Result)


@dataclass(frozen=True)
class Ledger:
    suite: Suite
    store: Store
    verdicts: Verdicts
    scores: Scores

    def reusable_pass(self, gate: NamedGate, gpu: Gpu | None) -> Result | None:
        """Return the gate's earlier pass on this image and GPU, if nothing could change it."""
        settings = gate.settings
        if settings.depends_on_host or gate.name in self.verdicts.failed():
            return None
        if settings.keep_jit and not jit.stored_cache(self.store, self.suite.image, gpu):
            return None
        earlier = self.store.recall(_PASSES, self._key(gate, gpu))
        # Released versions stored failures here too.
        return earlier if earlier and earlier.state == "pass" else None

    def forget_pass(self, gate: NamedGate, gpu: Gpu | None) -> None:
        self.store.forget(_PASSES, self._key(gate, gpu))

    def add(self, result: Result, gpu: Gpu | None, *, has_measured: bool = False) -> None:
        """Record a gate that has just ended. With `has_measured`, its numbers are kept too."""
        gate = self.suite.gates[result.gate]
        passed = result.state == "pass"
        with self._locked():
            if result.state in FAILURES:
                self.forget_pass(gate, gpu)
                self.note_verdicts([result])
            elif not passed or gate.name in self.verdicts.failed_meanwhile():
                return
            else:
                self.store.remember(_PASSES, self._key(gate, gpu), result)
            if has_measured and (result.scores or gate.settings.scores):
                identity = self.suite.image.identity
                self.scores.keep(identity, gate.name, gate.settings, result.scores, passed=passed)

    def note_verdicts(self, results: Sequence[Result]) -> None:
        """Record results for `sync`, unless the image was built from another lock."""
        if self.suite.image.labels.get(LOCK_LABEL) == self.suite.lock_sha256:
            self.verdicts.note(results, self._settings())

    def _settings(self) -> Mapping[str, Gate]:
        return {name: gate.settings for name, gate in self.suite.gates.items()}

    def _key(self, gate: NamedGate, gpu: Gpu | None) -> object:
        machine = gpu.plain() if gpu and gate.settings.gpu else None
        return [self.suite.image.identity, gate.definition, machine]

    def _locked(self) -> AbstractContextManager[None]:
        return self.store.locked(f"the results of {self.suite.image.identity}")
