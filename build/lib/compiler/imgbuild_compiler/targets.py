"""Applies the rule of the `arch` gate to a dry run, whose objects hold no CUDA code.

Each of them holds a mark instead, so a unit is judged only if it reaches a file of the image.
Each line of the rule is "accept TARGET", "exact TARGET", "excused PATTERN" or "contains PATTERN".
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from .stubs import marks_in

_IN_NO_FILE = "-"


def list_units(recorded: Path, out: Path) -> str:
    """Return a line with FILE, TARGETS and UNIT for each recorded unit in each file below `out`."""
    units = dict(line.split("\t", 1) for line in _lines(recorded))
    files_by_mark = defaultdict(set)
    for parent, _, names in os.walk(out):
        for path in (Path(parent, name) for name in names):
            if path.is_file() and not path.is_symlink():
                for mark in marks_in(path.read_bytes()):
                    files_by_mark[mark].add(f"/{path.relative_to(out)}")
    rows = {
        f"{file}\t{unit}\n"
        for mark, unit in units.items()
        for file in files_by_mark[mark] or [_IN_NO_FILE]
    }
    return "".join(sorted(rows))


def main(rule_file: str, listing: str) -> int:
    """Print the listed units that the gate would refuse, and return 1 if there are any."""
    rule = defaultdict(set)
    for line in _lines(Path(rule_file)):
        kind, _, value = line.partition(" ")
        rule[kind].add(value)
    problems = [*_problems(rule, _lines(Path(listing)))] if rule else []
    if problems:
        arch = os.environ["TORCH_CUDA_ARCH_LIST"]
        print(f"error: the gate 'arch' would refuse this build for {arch}:", *problems, sep="\n")
    return 1 if problems else 0


def _problems(rule: dict[str, set[str]], rows: list[str]) -> Iterator[str]:
    def matches(kind: str, file: str) -> bool:
        return any(fnmatchcase(file, f"*/{pattern.removeprefix('/')}") for pattern in rule[kind])

    files_with_exact_code = set()
    other_code_by_file = {}
    for row in rows:
        file, listed, unit = row.rsplit("\t", 2)
        targets = listed.split(",")
        # Link-time optimisation makes its code later, for any target.
        if rule["exact"].intersection(targets) or "lto_" in listed:
            files_with_exact_code.add(file)
        elif file != _IN_NO_FILE:
            other_code_by_file[file] = ", ".join(targets)
            if rule["accept"].isdisjoint(targets) and not matches("excused", file):
                yield f"{file}: {unit} has only {', '.join(targets)}"
    # A linker takes no empty object from a static library, so such a unit may belong to any file.
    if _IN_NO_FILE not in files_with_exact_code:
        for file, code in other_code_by_file.items():
            if file not in files_with_exact_code and matches("contains", file):
                yield f"{file} would contain no code for exactly this GPU, only {code}"


def _lines(path: Path) -> list[str]:
    return [line for line in os.fsdecode(path.read_bytes()).split("\n") if line]
