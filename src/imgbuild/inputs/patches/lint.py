"""Finds errors in a tree's files that would otherwise fail late in the build, or at boot."""

import os
import re
import sys

from imgbuild.core import python_source
from imgbuild.core.display import some
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.git.tree import LFS_POINTER, Tree
from imgbuild.inputs.patches.three_way import LABELS
from imgbuild.store.records import Memo

_CONFLICT = re.compile(f"^(<{{7}} {LABELS[0]}|>{{7}} {LABELS[-1]})\\r?$".encode(), re.MULTILINE)
_LFS_SIZES = range(120, 200)
_LFS_POINTERS = Memo("lfs", list[str])


def check_syntax(before: Tree, after: Tree, subject: Subject, findings: Findings) -> None:
    """Fail each changed Python file that does not parse, unless it did not parse before.

    Also fail any file with a conflict that `checkout --edit` marked.
    """
    for path, content in after.read_all([*after.changes_from(before)]).items():
        if _CONFLICT.search(content):
            advice = "Resolve them in the patch that adds them."
            findings.fail(subject, CheckFailed(f"{path} has conflict markers", advice))
            continue
        problem = path.endswith(".py") and _syntax_problem(content)
        if problem and not _syntax_problem(before.read(path) or b""):
            python = "{}.{}".format(*sys.version_info)
            advice = f"Fix the patch or merge that changes it. It was read by Python {python}."
            findings.fail(subject, CheckFailed(f"{path}:{problem}", advice))


def list_lfs_pointers(tree: Tree, subject: str, findings: Findings) -> None:
    """Report the tree's Git LFS pointers.

    They are no error here, since only the build shows which are installed. The check of the layers
    refuses those.
    """

    def pointers() -> list[str]:
        listing = os.fsdecode(tree.objects.git("ls-tree", "-r", "-l", "-z", tree.hash).out)
        rows = (line.partition("\t") for line in listing.split("\0") if line.startswith("100"))
        small = [path for details, _, path in rows if int(details.split()[3]) in _LFS_SIZES]
        contents = tree.read_all(small)
        return [path for path, data in contents.items() if data.startswith(LFS_POINTER)]

    if paths := tree.objects.store.memo(_LFS_POINTERS, tree.hash, pointers):
        detail = f"Git LFS pointers, which are refused if the build installs them: {some(paths)}"
        findings.ok(Subject(subject, "lfs"), detail)


def _syntax_problem(source: bytes) -> str | None:
    """Return "LINE: why it does not parse", or None if the source parses."""
    try:
        python_source.parse(source)
    except SyntaxError as error:
        return f"{error.lineno or 1}: does not parse: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        return f"1: does not parse: {error}"
    return None
