"""Which gates share a container, and which containers run at the same time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from imgbuild.core import events
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.workspace import Workspace

# These leave nothing behind for a later gate, so they can run in any order.
_INDEPENDENT = ("identity", "arch", "symbols", "entrypoint", "jit", "torch_flavour")
# These run the image's code, and prepare nothing for the independent ones.
_IMPORTING = ("built_imports", "imports", "vllm_registry")


@dataclass(frozen=True)
class Batch:
    """The gates of one container."""

    names: tuple[str, ...]
    side_by_side: bool


def is_self_contained(gate: Gate) -> bool:
    """It uses nothing of the host that another gate could need too."""
    return not (gate.gpu or gate.depends_on_host or gate.keep_jit)


def batches(
    workspace: Workspace, gates: Mapping[str, Gate], options: Mapping[str, tuple[str, ...]]
) -> list[Batch]:
    """Gates with the same container options run in order in one container. Only a built-in,
    independent probe leaves that order, and only if no command or user's probe comes before it."""
    grouped: dict[tuple[tuple[str, ...], bool], list[str]] = defaultdict(list)
    ordered: set[tuple[str, ...]] = set()
    for name, gate in gates.items():
        probe = gate.probe or name
        is_built_in = workspace.is_built_in(f"gates/{probe}.py")
        if not (is_built_in and probe in (*_INDEPENDENT, *_IMPORTING) and is_self_contained(gate)):
            ordered.add(options[name])
        is_free = probe in _INDEPENDENT and options[name] not in ordered
        grouped[options[name], is_free].append(name)
    return [Batch(tuple(names), is_free) for (_, is_free), names in grouped.items()]


def with_progress(batch: Batch, outcomes: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    unstarted = list(batch.names)

    def start(count: int) -> None:
        for name in unstarted[:count]:
            events.emit(events.Event("start", f"gate {name}"))
        del unstarted[:count]

    start(len(unstarted) if batch.side_by_side else 1)
    for outcome in outcomes:
        events.emit(events.Event("done", f"gate {outcome['gate']}", seconds=outcome["seconds"]))
        start(1)
        yield outcome
