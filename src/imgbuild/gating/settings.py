"""The gate that needs no container: it compares the image's metadata with the release."""

import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from imgbuild.core.errors import Error
from imgbuild.engine.image import LOCK_LABEL
from imgbuild.gating.suite import SETTINGS_GATE, Suite
from imgbuild.image.receipt import Result
from imgbuild.recipe.values import split_on_own_name


def check_settings(
    suite: Suite, base_layers: Callable[[], tuple[str, ...]], *, promoting: bool
) -> Result:
    recipe, lock, image = suite.recipe, suite.lock, suite.image
    problems = list(_problems(suite))
    checked = "lock, base, platform, entry point, environment"
    try:
        base = base_layers()
    except Error as error:  # A host that only runs the image need not have its base.
        if promoting and not problems:
            detail = f"its first layers cannot be compared with the locked base: {error.message}"
            detail += f"\n-> Let this machine reach the registry, or give it {lock.base.reference}."
            return Result(gate=SETTINGS_GATE, state="not-run", detail=detail, blocking=True)
        checked = checked.replace("base, ", "")
        checked += f"\nnot checked: the first layers, since the engine lacks the base: {error}"
    else:
        if image.release == recipe.name and image.layers[: len(base)] != base:
            problems.append("its first layers are not those of the locked base")
    if problems:
        return Result(gate=SETTINGS_GATE, state="fail", detail="\n".join(problems), blocking=True)
    return Result(gate=SETTINGS_GATE, state="pass", detail=checked)


def _problems(suite: Suite) -> Iterator[str]:
    recipe, image = suite.recipe, suite.image
    release = recipe.release
    built_as = image.release
    if built_as != recipe.name:
        what = f"the release {built_as}" if built_as else "an image that imgbuild did not build"
        yield f"this is {what}, not {recipe.name}"
        return
    if image.labels.get(LOCK_LABEL) != suite.lock_sha256:
        yield f"it was built from another lock; see: imgbuild diff {image.short_id} {recipe.name}"
    if image.platform != release.platform:
        yield f"it is for {image.platform}, not {release.platform}"
    for what, wanted, actual in (
        ("entry point", release.entrypoint, image.entrypoint),
        ("command", release.cmd, image.cmd),
    ):
        if wanted is not None and wanted != actual:
            yield f"its {what} is {list(actual)}, and the release says {list(wanted)}"
    if release.user not in (None, image.user):
        yield f"its user is {image.user or 'root'}, and the release says {release.user}"
    if release.workdir and PurePosixPath(release.workdir) != PurePosixPath(image.workdir):
        yield f"its workdir is {image.workdir or '/'}, and the release says {release.workdir}"
    for name, value in release.labels.items():
        if (label := image.labels.get(name)) != value:
            yield f"its label {name} is {label or 'not set'}, and the release says {value}"
    for name, value in release.environment.items():
        pattern = ".*".join(map(re.escape, split_on_own_name(name, value)))
        if name not in image.env or not re.fullmatch(pattern, image.env[name]):
            yield f"its {name} is {image.env.get(name, 'not set')}, and the release says {value}"
