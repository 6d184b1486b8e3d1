"""Each library that we compiled finds all its symbols, but for the driver's and Python's.

`ldd` alone is content with a library that will fail at import. `allow` names further symbols and
libraries that something else provides at run time; `*` is allowed.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from gates.lib.probe import Image, fail_on
from imgbuild.cuda import elf

PROVIDED = ["Py*", "_Py*", "cu[A-Z]*", "nvml[A-Z]*", "libcuda.so*", "libnvidia-*"]


def check(image: Image, allow: list[str] = []) -> str:
    libraries = [path for path in image.built() if ".so" in path.suffixes and _is_elf(path)]
    # An extension may count on libraries that its package loads first, as those of torch do.
    sites = [Path(folder) for folder in sys.path if folder.endswith("-packages")]
    shipped = {path.name: path.parent for site in sites for path in sorted(site.rglob("lib*.so*"))}
    fail_on(
        f"{library}: {name} is not found"
        for library in libraries
        for name in _unresolved(library, shipped)
        if not any(fnmatchcase(name, pattern) for pattern in PROVIDED + allow)
    )
    return f"all symbols resolve in {len(libraries)} librar{'y' if len(libraries) == 1 else 'ies'}"


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return elf.is_elf(file)


def _unresolved(library: Path, shipped: dict[str, Path]) -> Iterator[str]:
    folders: list[str] = []
    while True:
        search = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))
        env = {**os.environ, "LD_LIBRARY_PATH": search, "LC_ALL": "C"}
        command = ["ldd", "-r", str(library)]
        ldd = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        missing = re.findall(r"^\s*(\S+) => not found", ldd.stdout, re.MULTILINE)
        more = sorted({str(shipped[name]) for name in missing if name in shipped} - set(folders))
        if not more:
            break
        folders += more
    if ldd.returncode:
        raise RuntimeError(f"ldd cannot read {library}: {(ldd.stderr or ldd.stdout).strip()}")
    yield from dict.fromkeys(missing)
    undefined = rf"^undefined symbol: ([^\s,]+).*\({re.escape(str(library))}\)$"
    yield from re.findall(undefined, ldd.stdout + ldd.stderr, re.MULTILINE)
