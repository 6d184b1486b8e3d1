"""The Python projects of an overlay's base."""

from dataclasses import dataclass
from typing import NamedTuple

from packaging.utils import canonicalize_name
from pydantic import TypeAdapter

from imgbuild.core.errors import CheckFailed
from imgbuild.engine.python import python_output
from imgbuild.engine.transport import last_line
from imgbuild.inputs.base.image import BaseImage
from imgbuild.recipe.load import Recipe, read
from imgbuild.store.records import Memo


class Installed(NamedTuple):
    """A Python project that is installed in the base."""

    version: str
    requires: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    """The names of its top-level modules."""
    is_compiled: bool = False


@dataclass(frozen=True)
class _Description:
    """The output of `installed.py list`."""

    python: str
    projects: dict[str, str]
    """The version of each project."""
    details: dict[str, tuple[tuple[str, ...], tuple[str, ...], bool]]
    """The other fields of `Installed`, for each project."""


_DESCRIPTIONS = Memo("base-projects", _Description)


def installed_projects(recipe: Recipe, base: BaseImage) -> dict[str, Installed]:
    """Return the base's Python projects, by canonical name."""
    description = _describe(recipe, base)
    return {
        canonicalize_name(name): Installed(version, *description.details.get(name, ()))
        for name, version in description.projects.items()
    }


def base_python(recipe: Recipe, base: BaseImage) -> str:
    """Return the version of the base's interpreter, as 3.12."""
    return _describe(recipe, base).python


def _describe(recipe: Recipe, base: BaseImage) -> _Description:
    """Return the description of the base's Python. Raise if it is not `python.version`."""
    script = read(recipe.workspace, "fetch/lib/installed.py")
    command = [recipe.release.interpreter, "-c", script, "list"]

    def query_base() -> _Description:
        with python_output(base.engine, base.provide(), command) as (result, output):
            if not result.ok:
                raise CheckFailed(f"{recipe.where('overlay', 'python')}: {last_line(result.err)}")
            return TypeAdapter(_Description).validate_json(output.read())

    description = base.store.memo(_DESCRIPTIONS, [base.key, command], query_base)
    python, actual = recipe.release.python, description.python
    if python and actual != python.version:
        where = recipe.where("python", "version")
        raise CheckFailed(f"{where}: the base has Python {actual}, not {python.version}")
    return description
