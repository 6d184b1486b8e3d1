"""An image's labels."""

from imgbuild.engine.image import LOCK_LABEL, RELEASE_LABEL, TRIAL_LABEL
from imgbuild.hashing import digest
from imgbuild.recipe.inherit import is_local
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.release import Release

JIT_CACHES = "imgbuild.jit.caches"
JIT_KEY = "imgbuild.jit.key"


def labels(recipe: Recipe, lock: Lock) -> dict[str, str]:
    oci = {"title": recipe.release.name, "version": recipe.name, "base.name": lock.base.image}
    if lock.base.digest:
        oci["base.digest"] = f"sha256:{lock.base.digest}"
    if first := next((lock.sources[name] for name in recipe.release.sources), None):
        oci["revision"] = first.commit
        if not is_local(first.url):
            oci["source"] = first.url
    ours = {RELEASE_LABEL: recipe.name, LOCK_LABEL: lock.sha256}
    if lock.trial:
        ours[TRIAL_LABEL] = lock.trial
    if recipe.release.jit.caches:
        ours[JIT_CACHES] = ":".join(recipe.release.jit.caches)
        ours[JIT_KEY] = jit_key(recipe.release, lock)
    given = recipe.release.labels | ours
    return {f"org.opencontainers.image.{name}": value for name, value in oci.items()} | given


def jit_key(release: Release, lock: Lock) -> str:
    """Images may share JIT caches if their toolkit, torch, arch and JIT sources are the same."""
    hashes = {name: pin.sha256 for name, pin in lock.wheels.items()}
    toolkit = [name for name in hashes if name.startswith("nvidia-cuda-")]
    hashes |= {pin.package.name: pin.result for pin in lock.sources.values() if pin.package}
    hashes |= {name: pin.result for name, pin in lock.patched().items()}
    hashes |= {
        name: digest(hashes[name], pin.result) for name, pin in lock.patched_packages.items()
    }
    inputs = {name: hashes.get(name) for name in ("torch", *toolkit, *release.jit.inputs)}
    return digest(lock.base.key, lock.platform, lock.cuda_arch, inputs)[:12]
