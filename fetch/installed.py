"""Says what a base image's Python has installed.

installed.py list           its version, and its projects with theirs, as JSON
installed.py package NAME   the text files of a package, as a tar with its folder in the header
"""

import json
import os
import sys
import tarfile
from importlib import metadata, util
from pathlib import Path

LARGEST = 4 << 20
BINARY = {".a", ".cubin", ".o", ".pyc", ".so"}


def describe() -> None:
    projects = {found.metadata["Name"]: found.version for found in metadata.distributions()}
    projects.pop(None, None)  # type: ignore[call-overload]
    print(json.dumps({"python": "{}.{}".format(*sys.version_info), "projects": projects}))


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
                plain = path.is_file() and not path.is_symlink()
                if plain and not BINARY & set(path.suffixes) and path.stat().st_size <= LARGEST:
                    member = archive.gettarinfo(path, str(path.relative_to(folder)))
                    member.type, member.size = tarfile.REGTYPE, path.stat().st_size
                    with path.open("rb") as file:
                        archive.addfile(member, file)


if __name__ == "__main__":
    sys.path.remove("")  # A folder of the package's name where the image starts is not the package.
    if sys.argv[1] == "list":
        describe()
    else:
        pack(sys.argv[2])
