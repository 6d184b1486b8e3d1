"""An image's labels."""

from imgbuild.engine.image import LOCK_LABEL, RELEASE_LABEL, TRIAL_LABEL
from imgbuild.recipe.inherit import is_local
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock

JIT_CACHES = "imgbuild.jit.caches"
JIT_KEY = "imgbuild.jit.key"


def labels(recipe: Recipe, lock: Lock) -> dict[str, str]:
    """Return the standard OCI labels, the release's own, and imgbuild's. Later ones win."""
    oci = {"title": recipe.release.name, "version": recipe.name, "base.name": lock.base.image}
    if lock.base.digest:
        oci["base.digest"] = f"sha256:{lock.base.digest}"
    if main_source := next((lock.sources[name] for name in recipe.release.sources), None):
        oci["revision"] = main_source.commit
        if not is_local(main_source.url):
            oci["source"] = main_source.url
    ours = {RELEASE_LABEL: recipe.name, LOCK_LABEL: lock.sha256}
    if lock.trial:
        ours[TRIAL_LABEL] = lock.trial
    if recipe.release.jit.caches:
        ours[JIT_CACHES] = ":".join(recipe.release.jit.caches)
    explicit = recipe.release.labels | ours
    return {f"org.opencontainers.image.{name}": value for name, value in oci.items()} | explicit
