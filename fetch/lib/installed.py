"""Reports what a base image's Python has installed.

installed.py list           its version and its projects, as JSON
installed.py package NAME   the text files of a package, as a tar with its folder in the header
"""

import csv
import json
import os
import re
import sys
import tarfile
from importlib import metadata, util
from pathlib import Path

LARGEST_FILE = 4 << 20
BINARY_SUFFIXES = {".a", ".cubin", ".o", ".pyc", ".so"}


def describe() -> None:
    # Reversed, since of two projects with one name Python uses the first.
    distributions = reversed([*metadata.distributions()])
    projects = {name: project for project in distributions if (name := project.metadata["Name"])}
    versions = {name: project.version for name, project in projects.items()}
    details = {name: details_of(project) for name, project in projects.items()}
    python = "{}.{}".format(*sys.version_info)
    print(json.dumps({"python": python, "projects": versions, "details": details}))


def details_of(project: metadata.Distribution) -> tuple[list[str], list[str], bool]:
    """Return the requirements, the top-level modules, and whether there are compiled files."""
    paths = [row[0] for row in csv.reader((project.read_text("RECORD") or "").splitlines()) if row]
    modules = {path.partition("/")[0] for path in paths if path.endswith((".py", ".so"))}
    modules |= set((project.read_text("top_level.txt") or "").split())
    is_compiled = any(re.search(r"\.(so[\d.]*|cubin)$", path) for path in paths)
    return project.requires or [], sorted(modules), is_compiled


def pack(name: str) -> None:
    spec = util.find_spec(name)
    if not spec or not spec.submodule_search_locations:
        sys.exit(f"{sys.executable} in the base has no package {name}")
    folder = Path(next(iter(spec.submodule_search_locations))).resolve()
    header = {"folder": str(folder)}
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", pax_headers=header) as archive:
        for parent, folders, files in os.walk(folder):
            folders[:] = set(folders) - {".git", "__pycache__"}
            for path in (Path(parent, file) for file in files if file != ".git"):
                is_regular = path.is_file() and not path.is_symlink()
                if (
                    is_regular
                    and not BINARY_SUFFIXES & set(path.suffixes)
                    and path.stat().st_size <= LARGEST_FILE
                ):
                    member = archive.gettarinfo(path, str(path.relative_to(folder)))
                    member.type = tarfile.REGTYPE
                    member.size = path.stat().st_size
                    with path.open("rb") as file:
                        archive.addfile(member, file)


if __name__ == "__main__":
    # A folder of the package's name where the image starts is not the package.
    sys.path[:] = filter(None, sys.path)
    if sys.argv[1] == "list":
        describe()
    else:
        pack(sys.argv[2])
