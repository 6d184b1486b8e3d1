"""Turns the verdicts and scores that an older imgbuild kept in its store into measurements.

Those records say less about a gate's definition. Where they cannot show that it is unchanged, the
numbers are only shown, and a failure still stands.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from pydantic import ValidationError

from imgbuild.core.errors import BadInput
from imgbuild.core.hashing import digest
from imgbuild.engine.node import HERE
from imgbuild.gating.definition import CONTAINER_SETTINGS, NamedGate, excuses_of, without_keys
from imgbuild.gating.gate_files import mounted_files, own_probe_files, scripts_of
from imgbuild.gating.payload import Payload
from imgbuild.image.journal import Journal
from imgbuild.image.receipt import Result
from imgbuild.image.results import Measurement, Results
from imgbuild.recipe import probes
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import Recipe
from imgbuild.store import older
from imgbuild.store.store import Store


def results_with_older(
    journal: Journal, identity: str, recipe: Recipe | None, gates: Mapping[str, NamedGate]
) -> Results:
    """Return an image's results. Those of an older store are added to them for good."""
    results = journal.results(identity)
    known = {one.gate for one in results.measurements if one.method}
    carried = [m for m in _carried(journal.store, identity, recipe, gates) if m.gate not in known]
    more = results.adding(*carried)
    return results if more == results else journal.share(more, [HERE], required=False)


def _carried(
    store: Store, identity: str, recipe: Recipe | None, gates: Mapping[str, NamedGate]
) -> Iterator[Measurement]:
    numbers = store.recall(older.LATEST_SCORES, identity) or {}
    for name, verdict in (store.recall(older.VERDICTS, identity) or {}).items():
        has_passed = verdict.state == "pass"
        scores = numbers.get(name, {})
        result = Result(gate=name, state=verdict.state, detail="", scores=scores)
        summary = "" if has_passed or scores else None
        fields: dict[str, object] = {
            "result": result,
            "gpus": None,
            "began": 1,
            "ended": 1,
            "summary": summary,
        }
        if recipe and (gate := gates.get(name)) and (old := _as_it_was(verdict, recipe, gate)):
            is_same = verdict.setup and not gate.settings.cluster
            if not scores or is_same or _has_scores_by(gate, store, identity, recipe):
                limits = gate.limits if old.scores == gate.settings.scores else ""
                fields |= {"method": gate.method, "files": gate.files, "limits": limits}
                # After a failure the numbers may be those of an earlier run.
                fields |= {"is_baseline": has_passed, "summary": "" if has_passed else None}
        yield Measurement.model_validate(fields)


def _as_it_was(verdict: older.Verdict, recipe: Recipe, gate: NamedGate) -> Gate | None:
    """Return the gate of a verdict, if all but its limits are still the same."""
    now = gate.settings
    own = own_probe_files(Payload.of(recipe.workspace), gate.name, now)
    files = own | mounted_files(recipe.workspace, now)
    settings = now.model_dump(mode="json", include=CONTAINER_SETTINGS, exclude_defaults=True)
    excuses = excuses_of(recipe.release) | {"identity": recipe.release.accept.get("not-installed")}
    if excuses.get(gate.probe):
        settings["excuses"] = excuses[gate.probe]
    if verdict.setup != digest(without_keys(settings, now), files) and (verdict.setup or files):
        return None
    with suppress(ValidationError, BadInput):
        old = probes.with_all_limits(recipe, gate.name, Gate.model_validate(verdict.check))
        if old.probe == now.probe and without_keys(old.args, now) == without_keys(now.args, now):
            return old
    return None


def _has_scores_by(gate: NamedGate, store: Store, identity: str, recipe: Recipe) -> bool:
    """Return whether numbers are stored under the key that an older imgbuild gives this gate."""
    now = gate.settings
    settings = now.model_dump(mode="json", include=CONTAINER_SETTINGS, exclude_defaults=True)
    settings["args"] = now.args
    if now.cluster:
        scripts = [*scripts_of(recipe.workspace, now).values()]
        settings["cluster"] = [len(now.cluster.nodes), now.cluster.start, scripts]
    if mounted := mounted_files(recipe.workspace, now):
        settings["mounted"] = mounted
    methods = [digest(settings, code) for code in older.RELEASED_PROBES.get(gate.probe, ())]
    return any(store.recall(kind, [identity, one]) for kind in older.SCORES for one in methods)
