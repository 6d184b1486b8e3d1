"""The last word of each gate on an image, which decides whether its tag may still be sent."""

from collections.abc import Mapping

from imgbuild.recipe.gate import Gate
from imgbuild.store.files import Store
from imgbuild.verify.receipt import Receipt

_KIND = "verdicts"
_OF_THE_CHECK = {"probe", "args", "scores"}


def note(store: Store, receipt: Receipt, gates: Mapping[str, Gate]) -> None:
    """A gate that could not run leaves its earlier result standing."""
    verdicts = store.recall(_KIND, receipt.identity) or {}
    for result in receipt.gates:
        if result.gate in gates and result.state != "not-run":
            verdicts[result.gate] = [result.state, _check(gates[result.gate])]
    store.remember(_KIND, receipt.identity, verdicts)


def objections(
    store: Store, identity: str, gates: Mapping[str, Gate], *, is_current: bool
) -> list[str]:
    """An image of an earlier lock cannot be gated again, so only its own failures count. One that
    was gated with another store has no verdicts here, and its immutable tag speaks for it."""
    verdicts = store.recall(_KIND, identity)
    found = []
    for name, gate in gates.items() if verdicts is not None else ():
        state, check = verdicts.get(name, (None, None))
        if gate.advisory:
            continue
        if state in ("fail", "error") and (is_current or check == _check(gate)):
            found.append(f"it failed the gate {name}")
        elif is_current and not gate.optional and check != _check(gate):
            found.append(f"it has not passed the gate {name} as it is now defined")
    return found


def _check(gate: Gate) -> object:
    return gate.model_dump(mode="json", include=_OF_THE_CHECK, exclude_defaults=True)
