"""What a gate's result depends on, apart from the image and the GPU.

The digests are the same on every machine that has the workspace.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from imgbuild.core.hashing import digest
from imgbuild.gating.api_keys import hide, keys_in
from imgbuild.gating.gate_files import mounted_files, own_probe_files, scripts_of
from imgbuild.gating.payload import Payload
from imgbuild.image.results import Measurement
from imgbuild.recipe import groups, probes
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.release import Release

CONTAINER_SETTINGS = {"env", "mounts", "gpu", "network", "ipc", "memlock", "devices", "on_host"}


@dataclass(frozen=True)
class NamedGate:
    name: str
    settings: Gate
    is_default: bool
    """The release has this gate without naming it."""
    method: str
    """A digest of how it measures: its settings and the user's files in gates/, but no limit."""
    files: Mapping[str, str]
    """Its mounted files and scripts that this machine has: digests of each name and content."""
    code: str
    """A digest of all else that its probe could use, such as the built-in probes."""

    @property
    def probe(self) -> str:
        return self.settings.probe or self.name

    @property
    def limits(self) -> str:
        return digest({name: limit.plain() for name, limit in self.settings.scores.items()})

    @property
    def definition(self) -> str:
        return digest(self.method, self.files, self.limits)

    @property
    def depends_on_gpu(self) -> bool:
        """A JIT cache is stored under the GPU's name, so a gate that keeps one depends on it."""
        return self.settings.gpu or self.settings.keep_jit

    def is_method_of(self, measurement: Measurement) -> bool:
        """Return whether a run measured as this gate would. A laptop need not have its mounts."""
        has_same_files = self.files.items() <= measurement.files.items()
        return measurement.method == self.method and has_same_files


def define_gates(recipe: Recipe, lock: Lock | None, payload: Payload) -> dict[str, NamedGate]:
    workspace = recipe.workspace
    excuses = excuses_of(recipe.release)
    built_in = digest({name: payload.hash_of(name) for name in payload.built_in})
    gates = {}
    for name, written in recipe.gates_for(lock=lock).items():
        gate = probes.with_all_limits(recipe, name, written)
        probe = gate.probe or name
        is_default = name not in recipe.release.gates
        settings = gate.model_dump(
            mode="json", include={"args", *CONTAINER_SETTINGS}, exclude_defaults=True
        )
        if cluster := gate.cluster:  # Which nodes it runs on is no part of it.
            settings["cluster"] = [len(groups.expand(workspace, cluster.nodes)), cluster.start]
        own = own_probe_files(payload, name, gate)
        method = digest(probe, is_default, without_keys(settings, gate), excuses.get(probe), own)
        states = mounted_files(workspace, gate) | scripts_of(workspace, gate)
        files = {digest(path)[:16]: digest(path, state) for path, state in states.items()}
        code = built_in
        if f"gates/{probe}.py" in payload.own:  # It may read any file, and all that it is told.
            code = digest(built_in, [*map(payload.hash_of, payload.own)], excuses)
        gates[name] = NamedGate(name, gate, is_default, method, files, code)
    return gates


def excuses_of(release: Release) -> dict[str, Any]:
    """Map a probe to what the release lets it pass, outside the gate's own settings."""
    excused = {name: build.excused for name, build in release.builds.items()}
    python = release.python
    forced = [*python.exclude, *python.overrides, *python.upgrades] if python else []
    return {
        "arch": {name: sorted(one.targets) for name, one in excused.items() if one.targets},
        "symbols": {name: sorted(one.symbols) for name, one in excused.items() if one.symbols},
        "built_imports": release.accept.get("import"),
        "identity": [*release.accept.get("not-installed", ()), *forced],
    }


def without_keys(settings: Any, gate: Gate) -> Any:
    """Hide the gate's API keys in some settings, so that no digest depends on one."""
    if isinstance(settings, dict):
        return {name: without_keys(value, gate) for name, value in settings.items()}
    if isinstance(settings, list):
        return [without_keys(value, gate) for value in settings]
    return hide(settings, keys_in(gate)) if isinstance(settings, str) else settings
