"""The Python projects of an overlay's base."""

import json
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from imgbuild.context import Context
from imgbuild.core.errors import CheckFailed
from imgbuild.engine.client import last_line
from imgbuild.engine.python import python_output
from imgbuild.recipe.load import read
from imgbuild.recipe.lock import BasePin


class Installed(NamedTuple):
    version: str
    requires: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    """Those at the top level."""
    is_compiled: bool = False


def installed_projects(context: Context, base: BasePin) -> dict[str, Installed]:
    said = _described(context, base)
    details = said.get("details", {})  # An older store may have none.
    return {
        canonicalize_name(name): Installed(version, *details.get(name, ()))
        for name, version in said["projects"].items()
    }


def base_python(context: Context, base: BasePin) -> str:
    """The version of the interpreter, as 3.12."""
    return str(_described(context, base)["python"])


def _described(context: Context, base: BasePin) -> Any:
    recipe = context.recipe
    script = read(recipe.workspace, "fetch/lib/installed.py")
    command = [context.release.interpreter, "-c", script, "list"]

    def ask() -> str:
        with python_output(context.engine, context.base(base), command) as (result, output):
            if not result.ok:
                raise CheckFailed(f"{recipe.where('overlay', 'python')}: {last_line(result.err)}")
            return output.read().decode()

    key = [base.key, context.release.platform, command]
    text = context.store.memo("base-projects", key, ask)
    # An older store may hold what the base prints at start, too.
    said = json.JSONDecoder().raw_decode(text, max(text.find('{"python"'), 0))[0]
    python = context.release.python
    if python and said["python"] != python.version:
        where = recipe.where("python", "version")
        raise CheckFailed(f"{where}: the base has Python {said['python']}, not {python.version}")
    return said
