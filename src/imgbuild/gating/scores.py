"""Stores the numbers that gates measure for each image, and checks them against limits."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from imgbuild.core.errors import CheckFailed
from imgbuild.core.files import hash_file
from imgbuild.core.hashing import digest
from imgbuild.engine.client import Engine
from imgbuild.gating.gate_files import mounted_files
from imgbuild.gating.payload import Payload
from imgbuild.gating.suite import NamedGate
from imgbuild.image import tags
from imgbuild.recipe.gate import Gate, Limit
from imgbuild.recipe.load import Recipe, load
from imgbuild.store.records import Durable
from imgbuild.store.store import Store

_OF_THE_METHOD = {"args", "env", "mounts", "gpu", "network", "ipc", "memlock", "devices"}
_LATEST = Durable("latest-scores", dict[str, dict[str, float]])
_BY_METHOD = Durable("passed-scores", dict[str, float])


def latest_scores(store: Store, identity: str) -> dict[str, dict[str, float]]:
    """Return the numbers that each gate last measured on an image."""
    return dict(store.recall(_LATEST, identity) or {})


@dataclass(frozen=True)
class Baselines:
    known: Mapping[str, Mapping[str, float]]
    """By gate, the baseline of each number that has one."""
    unknown: Mapping[str, CheckFailed]
    """The gates that cannot pass because a baseline is not known, each with the reason."""


@dataclass(frozen=True)
class Scores:
    recipe: Recipe
    engine: Engine
    store: Store
    payload: Payload

    def keep(
        self, identity: str, name: str, gate: Gate, scores: Mapping[str, float], *, passed: bool
    ) -> None:
        """Keep a gate's numbers for reports. Those of a pass can also be a baseline."""
        self.store.update(_LATEST, identity, lambda known: (known or {}) | {name: dict(scores)})
        if not passed:
            return
        # An image that is its own baseline keeps its number, or each run could lower it again.
        fixed = {
            number
            for number, limit in gate.scores.items()
            if limit.baseline and self._identity(limit.baseline) == identity
        }

        def with_scores(earlier: dict[str, float] | None) -> dict[str, float]:
            kept = {number: value for number, value in (earlier or {}).items() if number in fixed}
            return {**scores, **kept}

        self.store.update(_BY_METHOD, [identity, self._method(name, gate)], with_scores)

    def baselines_of(self, gates: Sequence[NamedGate], measured: str | None) -> Baselines:
        known, unknown = {}, {}
        for gate in gates:
            try:
                known[gate.name] = self.baselines(gate.name, gate.settings, measured)
            except CheckFailed as error:
                unknown[gate.name] = error
        return Baselines(known, unknown)

    def baselines(self, name: str, gate: Gate, measured: str | None = None) -> dict[str, float]:
        """Return the baseline of each number that has one, or raise if one is not known.

        `measured` is the identity of the image that the gate is about to measure.
        """
        baselines = {}
        for number, limit in gate.scores.items():
            if not limit.baseline:
                continue
            if not (identity := self._identity(limit.baseline)):
                self._check_first_image(limit.baseline, limit)
                continue
            scores = self.store.recall(_BY_METHOD, [identity, self._method(name, gate)]) or {}
            if number in scores:
                baselines[number] = scores[number]
            elif identity != measured:
                raise self._unmeasured(limit.baseline, identity, name, number)
        return baselines

    def _check_first_image(self, baseline: str, limit: Limit) -> None:
        """Raise unless the release is its own baseline, and has a fixed limit to start from."""
        if self._tag(baseline) != self.recipe.tag:
            is_release = self.recipe.workspace.find_yaml(f"versions/{baseline}")
            what = "has no tagged image" if is_release else "is not a release or an image"
            raise CheckFailed(f"the baseline {baseline} {what}", "Build it, or correct 'baseline'.")
        for margin, key in ((limit.max_drop, "at_least"), (limit.max_rise, "at_most")):
            if margin and getattr(limit, key) is None:
                advice = f"Give the number '{key}' too. The first image is held to that alone."
                raise CheckFailed(f"the baseline {baseline} has no tagged image yet", advice)

    def _method(self, name: str, gate: Gate) -> str:
        """Return a digest of how a number is measured, without the image, limits and nodes."""
        settings = gate.model_dump(mode="json", include=_OF_THE_METHOD, exclude_defaults=True)
        settings["args"] = {key: value for key, value in gate.args.items() if key != "at_least"}
        if cluster := gate.cluster:
            root = self.recipe.workspace.root
            files = (root / word for word in re.findall(r"[\w./-]+", cluster.start))
            hashes = [
                hash_file(file) for file in files if file.is_relative_to(root) and file.is_file()
            ]
            settings["cluster"] = [len(cluster.nodes), cluster.start, hashes]
        if mounted := mounted_files(self.recipe.workspace, gate):
            settings["mounted"] = mounted
        return digest(settings, self.payload.digest_for(gate.probe or name, json.dumps(gate.args)))

    def _tag(self, baseline: str) -> str:
        workspace = self.recipe.workspace
        is_release = workspace.find_yaml(f"versions/{baseline}")
        return load(workspace, baseline).tag if is_release else baseline

    def _identity(self, baseline: str) -> str | None:
        tag = self._tag(baseline)
        if image := self.engine.image(tag):
            return image.identity
        built = tags.history(self.store, tag)
        return built[-1].identity if built else None

    def _unmeasured(self, baseline: str, identity: str, name: str, number: str) -> CheckFailed:
        advice = f"Give it this same gate, and run: imgbuild verify {baseline} --only {name}"
        if number in latest_scores(self.store, identity).get(name, {}):
            how = "was measured by another definition of this gate, or failed it"
            message = f"the baseline {baseline} {how}"
            return CheckFailed(message, advice)
        return CheckFailed(f"the baseline {baseline} has no '{number}' from this gate", advice)


def problems(
    gate: Gate, scores: Mapping[str, float], baselines: Mapping[str, float]
) -> Iterator[str]:
    for number, limit in gate.scores.items():
        if number not in scores:
            yield f"the probe measured no '{number}'"
            continue
        value = scores[number]
        for bound, sign, reason in _bounds(limit, baselines.get(number)):
            if round(sign * (value - bound), 9) < 0:
                needed = f"at {'least' if sign > 0 else 'most'} {bound:g}"
                yield f"{number} is {value:g}, and {needed} is needed{reason}"


def other_readings(
    gate: Gate, ranges: Mapping[str, Sequence[float]], baselines: Mapping[str, float]
) -> Iterator[str]:
    """Yield a problem for each earlier match of a number's pattern that is outside its limits."""
    for number in sorted(gate.scores.keys() & ranges.keys()):
        alone = gate.model_copy(update={"scores": {number: gate.scores[number]}})
        for value in ranges[number]:
            for problem in problems(alone, {number: value}, baselines):
                yield (
                    f"by an earlier match of its pattern, {problem}\n"
                    "-> Make the pattern match only the number that counts."
                )


def _bounds(limit: Limit, baseline: float | None) -> Iterator[tuple[float, int, str]]:
    """Yield each bound, its sign (1 for a lower bound), and where it comes from."""
    for bound, sign in ((limit.at_least, 1), (limit.at_most, -1)):
        if bound is not None:
            yield bound, sign, ""
    for margin, sign, side in ((limit.max_drop, 1, "below"), (limit.max_rise, -1, "above")):
        if margin and baseline is not None:
            amount = float(margin.rstrip("% ")) * (abs(baseline) / 100 if "%" in margin else 1)
            yield (
                baseline - sign * amount,
                sign,
                f": {margin} {side} the {baseline:g} of {limit.baseline}",
            )


def described(gate: Gate, scores: Mapping[str, float], baselines: Mapping[str, float]) -> str:
    def compared(number: str) -> str:
        if not (baseline := number in gate.scores and gate.scores[number].baseline):
            return ""
        known = f"{baselines[number]:g}" if number in baselines else "not measured before"
        return f" ({baseline}: {known})"

    return ", ".join(f"{number} {value:g}{compared(number)}" for number, value in scores.items())
