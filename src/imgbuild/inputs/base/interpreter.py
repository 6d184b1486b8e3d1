"""Which Python an image will have: the base's own, or else the one that apt installs."""

import re

from imgbuild.context import Context
from imgbuild.core.errors import CheckFailed
from imgbuild.recipe.lock import AptPins, BasePin, in_group

_PRINT_VERSION = "import sys; print(*sys.version_info[:2], sep='.')"


def of_base(context: Context, base: BasePin) -> str | None:
    def ask() -> str | None:
        # With -S, no start-up file of the base runs, so none can print.
        result = context.engine.run(context.base(base), ["python3", "-IS", "-c", _PRINT_VERSION])
        context.engine.raise_if_not_started(result)
        return result.text if result.ok else None

    version = context.store.memo("base-python", [base.key, context.release.platform], ask)
    # An older store may hold what the base prints at start, too.
    return version and version.splitlines()[-1]


def of_apt(apt: AptPins | None) -> str | None:
    pin = in_group(apt.packages, "run").get("python3") if apt else None
    version = re.search(r"\d+\.\d+", pin.version) if pin else None
    return version[0] if version else None


def check_version(context: Context, base: BasePin, apt: AptPins | None) -> None:
    """The engine is asked only if apt disagrees, since the base may have its own on the PATH."""
    python = context.release.python
    from_apt = of_apt(apt)
    if not python or context.release.overlay or from_apt in (None, python.version):
        return
    actual = of_base(context, base) or from_apt
    if actual != python.version:
        where = context.recipe.where("python", "version")
        message = f"{where}: the image will have Python {actual}, not {python.version}"
        raise CheckFailed(message, f"Set 'python.version' to {actual}, or choose another base.")
