"""The installed files of Python projects, and the wheels that are gated like what we built."""

import json
import re
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from gates.lib import records
from gates.lib.probe import RECORDS, Failed, Image, fail_on


class Wheel(NamedTuple):
    name: str
    is_published: bool
    """It is from an index, and not given by URL or path."""
    files: list[Path]


def wheel(image: Image, name: str) -> Wheel:
    pin = image.lock["python"]["packages"][name]
    return Wheel(name, not pin.get("origin"), files_of(name))


def gated(image: Image) -> list[Wheel]:
    """Return the wheels whose binaries are gated, with their plain files.

    A link leads to a file that we built, and `identity` reports a missing file.
    """
    named = (wheel(image, name) for name in image.gated_wheels)
    return [one._replace(files=list(filter(_is_plain, one.files))) for one in named]


def origins(image: Image) -> dict[str, dict[str, Any]]:
    """Return which libraries each source with `build.reuse` took, and which it compiled.

    A source of the base counts too, unless this release builds one of that name.
    """
    sources = image.lock.get("sources", {})
    reusing = {name for name, source in sources.items() if "reuse" in source}
    files = {file.stem: file for file in (RECORDS / "reused").glob("*.json")}
    fail_on(
        f"the image does not say where the libraries of {n} are from" for n in reusing - {*files}
    )
    names = reusing | (files.keys() - {*image.compiled})
    return {name: json.loads(files[name].read_bytes()) for name in sorted(names)}


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def files_of(project: str) -> list[Path]:
    """Return the files in a project's RECORD, except bytecode."""
    for distribution in metadata.distributions():
        if normal(distribution.metadata["Name"] or "") == project:
            paths = (entry.path for entry in records.entries(project, distribution))
            return [Path(path) for path in paths if not path.endswith(".pyc")]
    raise Failed(f"{project} is not installed")


def made_by(image: Image) -> dict[str, list[Path]]:
    """Map each build to all its installed files. `built_by` has only those of the compile."""
    made = image.built_by()
    for name in made.keys() & set(image.compiled):
        if project := project_of(image, name):
            made[name] = sorted({*made[name], *files_of(project)})
    return made


def project_of(image: Image, build: str) -> str | None:
    if package := image.lock.get("sources", {}).get(build, {}).get("package"):
        return str(package["name"])
    return build.removeprefix("sdist.") if build.startswith("sdist.") else None


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
