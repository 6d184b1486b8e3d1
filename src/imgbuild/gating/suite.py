"""The gates that a release gives one image, and what their probes are told."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.engine.image import Image
from imgbuild.gating.definition import NamedGate, define_gates
from imgbuild.gating.messages import Facts
from imgbuild.gating.payload import Payload
from imgbuild.recipe.default_gates import is_gated, named_packages
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, in_group

SETTINGS_GATE = "settings"
"""The gate that every image has. It needs no probe."""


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
        gates = define_gates(recipe, lock, payload)
        return cls(recipe, lock, lock.sha256, image, payload, _facts(recipe, lock), gates)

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
