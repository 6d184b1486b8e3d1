"""The gate that needs no container: what the engine says of the image, against the release."""

import re
from collections.abc import Iterator

from imgbuild.engine.client import Engine
from imgbuild.engine.image import LOCK_LABEL, RELEASE_LABEL, Image
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.values import around_itself
from imgbuild.verify.receipt import Result

NAME = "settings"


def check_settings(recipe: Recipe, lock: Lock, image: Image, engine: Engine) -> Result:
    if faults := list(_faults(recipe, lock, image, engine)):
        return Result(gate=NAME, state="fail", detail="\n".join(faults), blocking=True)
    return Result(gate=NAME, state="pass", detail="lock, base, platform, entry point, environment")


def _faults(recipe: Recipe, lock: Lock, image: Image, engine: Engine) -> Iterator[str]:
    release, holds = recipe.release, image.labels.get(RELEASE_LABEL)
    if holds != recipe.name:
        what = f"the release {holds}" if holds else "an image that imgbuild did not build"
        yield f"this is {what}, not {recipe.name}"
        return
    if image.labels.get(LOCK_LABEL) != lock.sha256:
        yield f"it was built from another lock; see: imgbuild diff {image.id[7:19]} {recipe.name}"
    if image.platform != release.platform:
        yield f"it is for {image.platform}, not {release.platform}"
    # A host that only runs the image need not have its base.
    here = None if lock.base.layers else engine.image(lock.base.alias)
    base = here.layers if here else lock.base.layers
    if image.layers[: len(base)] != base:
        yield "its first layers are not those of the locked base"
    for what, wanted, found in (
        ("entry point", release.entrypoint, image.entrypoint),
        ("command", release.cmd, image.cmd),
    ):
        if wanted is not None and wanted != found:
            yield f"its {what} is {list(found)}, and the release says {list(wanted)}"
    for name, value in release.environment.items():
        pattern = ".*".join(map(re.escape, around_itself(name, value)))
        if name not in image.env or not re.fullmatch(pattern, image.env[name]):
            yield f"its {name} is {image.env.get(name, 'not set')}, and the release says {value}"
