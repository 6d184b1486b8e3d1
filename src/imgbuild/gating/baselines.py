"""Finds the numbers that a gate's own are compared with."""

from collections.abc import Mapping
from dataclasses import dataclass

from imgbuild.core.errors import CheckFailed
from imgbuild.engine.image import Image
from imgbuild.gating.definition import NamedGate, define_gates
from imgbuild.gating.older import results_with_older
from imgbuild.gating.payload import Payload
from imgbuild.image.journal import Journal
from imgbuild.image.moves import stands_for
from imgbuild.image.results import Gpus, Results, described
from imgbuild.recipe.gate import Limit
from imgbuild.recipe.groups import read_groups
from imgbuild.recipe.load import Recipe, load
from imgbuild.store.records import Durable

BUNDLED = Durable("bundled-baselines", tuple[str, str])
"""By a release's tag and the name of a baseline, the tag and the identity that a bundle gave it."""


@dataclass(frozen=True)
class Baseline:
    tag: str
    results: Results | None
    """None if no image has the tag."""


class Baselines:
    """Each baseline is read once. A release may be its own, so that is before its gates run."""

    def __init__(self, recipe: Recipe, gates: Mapping[str, NamedGate], journal: Journal) -> None:
        self._recipe = recipe
        self.gates = gates
        self._journal = journal
        self._read: dict[str, Baseline] = {}

    @classmethod
    def of(cls, recipe: Recipe, journal: Journal) -> "Baselines":
        """Return the baselines of a release, outside a run of its gates."""
        has_limits = any(gate.scores for gate in recipe.release.gates.values())
        gates = define_gates(recipe, None, Payload.of(recipe.workspace)) if has_limits else {}
        return cls(recipe, gates, journal)

    def numbers(self, gate: NamedGate, gpus: Gpus | None, measured: str | None) -> dict[str, float]:
        """Return the baseline of each number that has one, or raise if one is not known.

        `measured` is the identity of the image that the gate measures. With no `gpus`, a number
        from any GPU will do.
        """
        numbers = {}
        for number, limit in gate.settings.scores.items():
            if not limit.baseline:
                continue
            if not (results := self.find(limit.baseline).results):
                self._check_first_image(limit.baseline, limit)
                continue
            values = [
                one.result.scores[number]
                for one in results.measurements
                if one.is_baseline and gate.is_method_of(one) and number in one.result.scores
                if gpus is None or one.ran_on(gpus, same_image=False)
            ]
            if values:
                numbers[number] = values[-1]
            elif results.subject != measured:
                raise _unmeasured(limit.baseline, results, gate, number, gpus)
        return numbers

    def is_own(self, gate: NamedGate, numbers: Mapping[str, float], measured: str) -> bool:
        """Return whether one of some baselines is a number of the measured image itself."""
        found = (self.find(str(gate.settings.scores[number].baseline)) for number in numbers)
        return any(one.results and one.results.subject == measured for one in found)

    def all(self) -> dict[str, Baseline]:
        limits = (limit for gate in self.gates.values() for limit in gate.settings.scores.values())
        return {limit.baseline: self.find(limit.baseline) for limit in limits if limit.baseline}

    def find(self, name: str) -> Baseline:
        if name not in self._read:
            bundled = self._journal.store.recall(BUNDLED, [self._recipe.tag, name])
            tag = self._tag(name, bundled[0] if bundled else None)
            identity = self._identity(tag) or (bundled[1] if bundled else None)
            known = identity and results_with_older(
                self._journal, identity, self._recipe, self.gates
            )
            self._read[name] = Baseline(tag, known or None)
        return self._read[name]

    def _tag(self, name: str, bundled: str | None) -> str:
        """Return the tag of a release, a group or an image."""
        recipe, workspace = self._recipe, self._recipe.workspace
        if name == recipe.name or name in read_groups(workspace):
            return f"{recipe.release.name}:{name}"
        if name in workspace.releases(built_in=not bundled):
            return load(workspace, name).tag
        return bundled or name

    def _identity(self, tag: str) -> str | None:
        target = stands_for(self._journal, tag, self._journal.history(tag))
        if isinstance(target, Image):
            self._journal.use_registries_of(target)
        return target.identity if target else None

    def _check_first_image(self, name: str, limit: Limit) -> None:
        """Raise unless the release is its own baseline, and has a fixed limit to start from."""
        tag = self.find(name).tag
        if tag != self._recipe.tag:
            what = "is not a release, a group or an image" if tag == name else "has no tagged image"
            raise CheckFailed(f"the baseline {name} {what}", "Build it, or correct 'baseline'.")
        for margin, key in ((limit.max_drop, "at_least"), (limit.max_rise, "at_most")):
            if margin and getattr(limit, key) is None:
                advice = f"Give the number '{key}' too. The first image is held to that alone."
                raise CheckFailed(f"the baseline {name} has no tagged image yet", advice)


def _unmeasured(
    name: str, results: Results, gate: NamedGate, number: str, gpus: Gpus | None
) -> CheckFailed:
    with_number = [one for one in results.measurements if number in one.result.scores]
    verify = f"imgbuild verify {name} --only {gate.name}"
    if elsewhere := [one for one in with_number if one.is_baseline and gate.is_method_of(one)]:
        there, here = described(elsewhere[-1].gpus or ()), described(gpus or ())
        message = f"the baseline {name} was measured on {there}, and this gate runs on {here}"
        return CheckFailed(message, f"Measure it here too: {verify}")
    how = f"has no '{number}' from this gate"
    if any(one.gate == gate.name for one in with_number):
        how = "was measured by another definition of this gate, or failed it"
    return CheckFailed(f"the baseline {name} {how}", f"Give it this same gate, and run: {verify}")
