"""Each gate's latest result on an image, which decides whether the image may still be synced."""

from collections.abc import Mapping

from imgbuild.recipe.gate import Gate
from imgbuild.store.files import Store
from imgbuild.verify.api_keys import hide, keys_in
from imgbuild.verify.receipt import Receipt

_KIND = "verdicts"
_OF_THE_CHECK = {"probe", "args", "scores"}


def note(store: Store, receipt: Receipt, gates: Mapping[str, Gate]) -> None:
    """A gate that could not run keeps its earlier result."""
    verdicts = store.recall(_KIND, receipt.identity) or {}
    for result in receipt.gates:
        if result.gate in gates and result.state != "not-run":
            gate = gates[result.gate]
            verdicts[result.gate] = [result.state, _masked(_check(gate), gate)]
    store.remember(_KIND, receipt.identity, verdicts)


def objections(
    store: Store, identity: str, gates: Mapping[str, Gate], *, is_current: bool
) -> list[str]:
    """An image of an earlier lock cannot be gated again, so only its recorded failures count.

    An image gated with another store has no results here, so its immutable tag is trusted.
    """
    verdicts = store.recall(_KIND, identity)
    found = []
    for name, gate in gates.items() if verdicts is not None else ():
        state, check = verdicts.get(name, (None, None))
        is_same = _masked(check, gate) == _masked(_check(gate), gate)
        if gate.advisory:
            continue
        if state in ("fail", "error") and (is_current or is_same):
            found.append(f"it failed the gate {name}")
        elif is_current and not gate.optional and not is_same:
            found.append(f"it has not passed the gate {name} as it is now defined")
    return found


def _check(gate: Gate) -> object:
    return gate.model_dump(mode="json", include=_OF_THE_CHECK, exclude_defaults=True)


def _masked(check: object, gate: Gate) -> object:
    """Hide the gate's API keys, which a record of an earlier version may still hold."""
    if isinstance(check, dict):
        return {name: _masked(value, gate) for name, value in check.items()}
    return hide(check, keys_in(gate)) if isinstance(check, str) else check
