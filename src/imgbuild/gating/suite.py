"""The gates that a release gives one image, each with a digest of its definition."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.core.hashing import digest
from imgbuild.engine.image import Image
from imgbuild.gating.messages import Facts
from imgbuild.gating.payload import Payload
from imgbuild.recipe.default_gates import is_gated, named_packages
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, in_group

SETTINGS_GATE = "settings"
"""The gate that every image has. It needs no probe."""


@dataclass(frozen=True)
class NamedGate:
    name: str
    settings: Gate
    is_default: bool
    """The release has this gate without naming it."""
    definition: str
    """A digest of all that decides its result, except the image and the GPU."""

    @property
    def probe(self) -> str:
        return self.settings.probe or self.name

    @property
    def depends_on_gpu(self) -> bool:
        """A JIT cache is stored under the GPU's name, so a gate that keeps one depends on it."""
        return self.settings.gpu or self.settings.keep_jit


@dataclass(frozen=True)
class Suite:
    recipe: Recipe
    lock: Lock
    lock_sha256: str
    image: Image
    payload: Payload
    """The probes, read once, because the user may save a file while the gates run."""
    facts: Facts
    gates: Mapping[str, NamedGate]

    @classmethod
    def of(cls, recipe: Recipe, lock: Lock, image: Image) -> "Suite":
        payload = Payload.of(recipe.workspace)
        facts = _facts(recipe, lock)
        # Any probe may import any other file, so all files are part of every definition.
        shared = digest(vars(facts), payload.digest())
        gates = {}
        for name, gate in recipe.gates_for(lock=lock).items():
            is_default = name not in recipe.release.gates
            definition = digest(name, gate.plain(), is_default, shared)
            gates[name] = NamedGate(name, gate, is_default, definition)
        return cls(recipe, lock, lock.sha256, image, payload, facts, gates)

    def select(self, names: Collection[str]) -> Sequence[NamedGate]:
        """Return the named gates in the release's order, or all gates if no name is given."""
        known = [SETTINGS_GATE, *self.gates]
        for name in set(names).difference(known):
            raise BadInput(f"{self.recipe.name} has no gate '{name}'", did_you_mean(name, known))
        return [gate for gate in self.gates.values() if not names or gate.name in names]


def _facts(recipe: Recipe, lock: Lock) -> Facts:
    release = recipe.release
    python = release.python
    overrides = map(Requirement, (*python.overrides, *python.upgrades) if python else ())
    wheels = {name for name, pin in in_group(lock.wheels, "run").items() if not pin.is_sdist}
    named = sorted(wheels & named_packages(release).keys())
    return Facts(
        arch=lock.cuda_arch,
        lock=lock.plain(),
        excluded=python.exclude if python else (),
        overridden=[canonicalize_name(override.name) for override in overrides],
        compiled=recipe.compiled(lock),
        excused={name: build.excused.plain() for name, build in release.builds.items()},
        named_wheels=named,
        gated_wheels=list(filter(is_gated, named)),
        accepted={kind: release.accept.get(kind, ()) for kind in ("import", "not-installed")},
    )
