"""Which Python an image will have: the base's own, or else the one that apt installs."""

import re

from imgbuild.core.errors import CheckFailed
from imgbuild.engine.transport import last_line
from imgbuild.inputs.base.image import BaseImage
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import AptPins, in_group
from imgbuild.store.records import Memo

_PRINT_VERSION = "import sys; print(*sys.version_info[:2], sep='.')"
_VERSIONS = Memo("base-python", str)


def of_base(base: BaseImage) -> str | None:
    """Return the version of the base's `python3`, such as 3.12, or None if it has none."""

    def query_version() -> str:
        # With -S, no start-up file of the base runs, so none can print.
        result = base.engine.run(base.provide(), ["python3", "-IS", "-c", _PRINT_VERSION])
        base.engine.raise_if_not_started(result)
        return last_line(result.text) if result.ok else ""

    return base.store.memo(_VERSIONS, base.key, query_version) or None


def of_apt(apt: AptPins | None) -> str | None:
    """Return the version of the `python3` that apt installs in the image, or None."""
    pin = in_group(apt.packages, "run").get("python3") if apt else None
    version = re.search(r"\d+\.\d+", pin.version) if pin else None
    return version[0] if version else None


def check_version(recipe: Recipe, base: BaseImage, apt: AptPins | None) -> None:
    """Raise if apt installs another Python than `python.version`, and the image would use it.

    The base may have its own Python earlier on the PATH. Asking it starts a container, so that is
    done only when apt's version differs.
    """
    python = recipe.release.python
    from_apt = of_apt(apt)
    if not python or recipe.release.overlay or from_apt in (None, python.version):
        return
    actual = of_base(base) or from_apt
    if actual != python.version:
        where = recipe.where("python", "version")
        message = f"{where}: the image will have Python {actual}, not {python.version}"
        raise CheckFailed(message, f"Set 'python.version' to {actual}, or choose another base.")
