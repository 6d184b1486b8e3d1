"""The `overlay` section of a release."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from imgbuild.recipe.model import Model
from imgbuild.recipe.patch import Patch
from imgbuild.recipe.values import InnerPath, Line, Name, Ref, Variable, inner_path

_PathOrTop = Annotated[
    str, AfterValidator(lambda text: inner_path(text) if text.strip("./") else "")
]


class OverlayFile(Model):
    """A file or folder, from a pinned source or the workspace."""

    source: Name | None = None
    """The source. If absent, `from` is a path in the workspace."""
    from_: Line = Field(alias="from")
    """Its path there. A folder is copied whole, and deletes nothing."""
    to: _PathOrTop
    """Its path in the package; `.` is the package's own folder."""


class PythonFrom(Model):
    """A source whose Python goes over the base's binaries. A name alone stands for `source`."""

    source: Name
    """The source."""
    from_: InnerPath | None = Field(None, alias="from")
    """The package's folder there. Default: `NAME`, `src/NAME` or `python/NAME`."""
    built_from: Ref | None = None
    """The commit or tag of the base's binaries. Default: what the base's version names."""
    native_may_differ: bool = False
    """Accept C++, CUDA, Rust or CMake that differs from that commit's, or an unknown commit."""


class OverlayPackage(Model):
    """Changes to a package that the base has installed. Paths start inside its folder."""

    python_from: Annotated[
        PythonFrom | None,
        BeforeValidator(lambda value: {"source": value} if isinstance(value, str) else value),
    ] = None
    """Comes first: the package's files from a source, over those of the base."""
    files: tuple[OverlayFile, ...] = ()
    """Put in place next, all or none."""
    patches: tuple[Patch, ...] = ()
    """Applied in order, after those inherited. Scripts run inside the base."""

    @property
    def sources(self) -> set[str]:
        """The names of the sources that it takes files from."""
        return {entry.source for entry in (self.python_from, *self.files) if entry and entry.source}


class Overlay(Model):
    """Use the base's own Python environment, instead of making a new one."""

    python: Line = "python3"
    """The base's interpreter."""
    packages: dict[Variable, OverlayPackage] = {}
    """The packages to change, by import name."""
