"""Decides which gates run, in which phase, and which of them share a container."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from imgbuild.engine.options import csv_option
from imgbuild.gating.definition import NamedGate
from imgbuild.gating.gpu.access import Access
from imgbuild.gating.gpu.machine import Shortage
from imgbuild.gating.suite import Suite
from imgbuild.image.receipt import Result
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.workspace import Workspace

# These probes leave nothing behind for a later gate, so they can run in any order.
_INDEPENDENT = ("identity", "arch", "symbols", "entrypoint", "jit", "torch_flavour")
# These probes run the image's code, but prepare nothing that an independent probe needs.
_IMPORTING = ("built_imports", "imports", "vllm_registry")
# These probes read every file that we built, and only root may read some of those.
_AS_ROOT = ("arch", "symbols")
# outside.py does the work of these probes for an image that has no Python.
_ALSO_FROM_OUTSIDE = ("identity", "arch", "symbols", "built_imports", "entrypoint")


@dataclass(frozen=True)
class Phases:
    """The gates, in the order in which they get the machine."""

    contained: Sequence[NamedGate]
    """They use nothing of the host, so their containers run at the same time."""
    competing: Sequence[NamedGate]
    """They may need the GPU, a port or a model's memory, so one container runs at a time."""
    on_cluster: Sequence[NamedGate]
    """They check a server on the nodes, which is started only if the other gates have passed."""


@dataclass(frozen=True)
class Batch:
    """The gates of one container."""

    gates: tuple[NamedGate, ...]
    options: tuple[str, ...]
    """Options of `docker run`."""
    side_by_side: bool = False

    @property
    def uses_gpu(self) -> bool:
        return self.gates[0].settings.gpu

    @property
    def keeps_jit(self) -> bool:
        return self.gates[0].settings.keep_jit


@dataclass(frozen=True)
class Plan:
    """What becomes of each gate of one phase."""

    decided: Sequence[Result]
    short_of_room: Sequence[tuple[NamedGate, Shortage]]
    without_gpu: Sequence[NamedGate]
    from_outside: Sequence[NamedGate]
    batches: Sequence[Batch]


def into_phases(gates: Sequence[NamedGate]) -> Phases:
    contained, competing, on_cluster = [], [], []
    for gate in gates:
        if gate.settings.cluster:
            on_cluster.append(gate)
        elif _is_contained(gate.settings):
            contained.append(gate)
        else:
            competing.append(gate)
    return Phases(contained, competing, on_cluster)


def plan_phase(
    suite: Suite,
    gates: Sequence[NamedGate],
    access: Access,
    *,
    shortage: Shortage | None,
    decided: Callable[[NamedGate], Result | None],
    lacks_python: Callable[[], bool],
) -> Plan:
    """Return the plan for some gates.

    `shortage` is why the GPU could not be reached, and `decided` gives the result of a gate that
    need not run. `lacks_python` may start a container, so it is called only if the answer matters.
    """
    results, short_of_room, without_gpu, from_outside, to_run = [], [], [], [], []
    for gate in gates:
        if shortage and gate.depends_on_gpu:
            short_of_room.append((gate, shortage))
        elif gate.settings.gpu and not access.gpu:
            without_gpu.append(gate)
        elif result := decided(gate):
            results.append(result)
        elif _can_check_from_outside(suite, gate) and lacks_python():
            from_outside.append(gate)
        else:
            to_run.append(gate)
    options = {gate.name: gate_options(suite, gate, access) for gate in to_run}
    batches = into_batches(suite.recipe.workspace, to_run, options)
    return Plan(results, short_of_room, without_gpu, from_outside, batches)


def into_batches(
    workspace: Workspace, gates: Sequence[NamedGate], options: Mapping[str, tuple[str, ...]]
) -> list[Batch]:
    """Return the containers for some gates. Gates with the same options share one, in order.

    Built-in independent probes get a container of their own, and run side by side. One that comes
    after a command or a user's probe stays in order, since that may have prepared something for it.
    """
    grouped: dict[tuple[object, bool], list[NamedGate]] = defaultdict(list)
    must_keep_order: set[object] = set()
    for gate in gates:
        container = options[gate.name], gate.settings.keep_jit
        is_built_in = workspace.is_built_in(f"gates/{gate.probe}.py")
        prepares_nothing = is_built_in and gate.probe in (*_INDEPENDENT, *_IMPORTING)
        if not (prepares_nothing and _is_contained(gate.settings)):
            must_keep_order.add(container)
        side_by_side = gate.probe in _INDEPENDENT and container not in must_keep_order
        grouped[container, side_by_side].append(gate)
    return [
        Batch(tuple(group), options[group[0].name], side_by_side)
        for (_, side_by_side), group in grouped.items()
    ]


def gate_options(suite: Suite, gate: NamedGate, access: Access | None) -> tuple[str, ...]:
    """Return the options of `docker run` that give a gate what it asks of the host.

    With no `access`, the container only talks to a server, over the host's network.
    """
    settings = gate.settings
    options = [f"--network={settings.network if access else 'host'}"]
    if suite.image.user and gate.probe in _AS_ROOT:
        options.append("--user=0")
    if settings.gpu and access:
        options.append(access.option)
    options += ["--ipc=host"] if settings.ipc == "host" else []
    options += ["--ulimit=memlock=-1"] if settings.memlock else []
    options += [f"--device={device}" for device in settings.devices]
    for target, source in settings.mounts.items():
        path = suite.recipe.workspace.root / Path(source).expanduser()
        options.append(csv_option("mount", type="bind", ro="true", source=path, target=target))
    return tuple(options)


def _is_contained(gate: Gate) -> bool:
    return not (gate.gpu or gate.depends_on_host or gate.keep_jit)


def _can_check_from_outside(suite: Suite, gate: NamedGate) -> bool:
    """Return whether the probe is a built-in default one, and the image may have no Python."""
    release = suite.recipe.release
    if release.python or release.overlay or gate.probe not in _ALSO_FROM_OUTSIDE:
        return False
    return gate.is_default or suite.recipe.workspace.is_built_in(f"gates/{gate.probe}.py")
