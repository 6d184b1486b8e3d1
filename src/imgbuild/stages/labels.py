"""An image's labels, and the keys that say what depends on what."""

from imgbuild.engine.image import LOCK_LABEL, RELEASE_LABEL
from imgbuild.hashing import digest
from imgbuild.recipe.inherit import is_local
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock, in_group
from imgbuild.recipe.release import Release

JIT_CACHES, JIT_KEY = "imgbuild.jit.caches", "imgbuild.jit.key"
_UNSEEN_BY_THE_COMPILER = {"version", "requirements", "not_native"}


def labels(recipe: Recipe, lock: Lock) -> dict[str, str]:
    oci = {"title": recipe.release.name, "version": recipe.name, "base.name": lock.base.image}
    if lock.base.digest:
        oci["base.digest"] = f"sha256:{lock.base.digest}"
    if first := next((lock.sources[name] for name in recipe.release.sources), None):
        oci["revision"] = first.commit
        if not is_local(first.url):
            oci["source"] = first.url
    ours = {RELEASE_LABEL: recipe.name, LOCK_LABEL: lock.sha256}
    if recipe.release.jit.caches:
        ours[JIT_CACHES] = ":".join(recipe.release.jit.caches)
        ours[JIT_KEY] = jit_key(recipe.release, lock)
    return {f"org.opencontainers.image.{name}": value for name, value in oci.items()} | ours


def jit_key(release: Release, lock: Lock) -> str:
    """Images may share JIT caches if their toolkit, torch, arch and JIT sources are the same."""
    hashes = {name: pin.sha256 for name, pin in lock.wheels.items()}
    toolkit = [name for name in hashes if name.startswith("nvidia-cuda-")]
    hashes |= {name: pin.result for name, pin in lock.patched().items()}
    inputs = {name: hashes.get(name) for name in ("torch", *toolkit, *release.jit.inputs)}
    return digest(lock.base.key, lock.platform, lock.cuda_arch, inputs)[:12]


def compile_keys(release: Release, lock: Lock) -> dict[str, str]:
    """For each thing that is built, a digest of all that its compiling stage can see."""
    tools = in_group(lock.wheels, "build") | in_group(lock.wheels, "installer")
    files = sorted(pin.sha256 for pin in (*lock.debs.values(), *tools.values()))
    machine = (lock.base.key, lock.platform, lock.cuda_arch, release.jobs.max)
    toolchain = digest(machine, release.toolchain.plain(), files)
    keys = {n: digest(toolchain, pin.sha256) for n, pin in lock.wheels.items() if pin.is_sdist}
    for name, build in release.builds.items():
        if pin := lock.sources.get(name):
            given = release.sources[name].deps
            trees = {dep: pin.deps[dep].result for dep in pin.deps}
            handed = {dep: (given[dep].env, given[dep].subdir) for dep in given.keys() & trees}
            settings = build.model_dump(mode="json", exclude=_UNSEEN_BY_THE_COMPILER)
            keys[name] = digest(toolchain, pin.native, trees, handed, settings)
    return keys
