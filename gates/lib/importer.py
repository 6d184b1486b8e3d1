"""Imports modules in a Python that starts as the container's would: python -c THIS REPORT JSON

The JSON has `before`, modules to import first; `name` and `path`, the module to report on; and
`further`, modules to try once that one is imported, each in a process that is forked for it.
"""

import importlib
import importlib.util
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

# A fork of a process with threads can hang. After this time, a new process tries the import again.
_FORK_TIMEOUT = 60


def attempt(before: list[str], name: str, path: str) -> dict[str, Any]:
    """Import a module, and return what went wrong. The result is empty if it worked."""
    try:
        for other in before:
            importlib.import_module(other)
        spec = None if name in sys.modules else importlib.util.find_spec(name)
        if spec and spec.origin and (origin := Path(spec.origin)).is_absolute():
            folder = Path(path) if Path(path).is_dir() else Path(path).parent
            if origin.parent.resolve() != folder.resolve():
                return {"errors": [f"it is taken from {origin}, and not from {folder}"]}
        importlib.import_module(name)
    except BaseException as error:
        traceback.print_exc()
        return describe(error)
    return {}


def describe(error: BaseException) -> dict[str, Any]:
    """Return the error and its causes, with the extension modules that did not load."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    paths = (one.path for one in chain if isinstance(one, ImportError) and one.path)
    return {
        "errors": [f"{type(one).__name__}: {one}" for one in chain],
        "libraries": [path for path in paths if path.endswith(".so")],
        "mapped": Path("/proc/self/maps").read_text(errors="replace"),
    }


def works_in_a_fork(name: str, path: str) -> bool:
    """Return whether a module imports. The fork keeps its libraries away from the next module."""
    if not (child := os.fork()):
        signal.alarm(_FORK_TIMEOUT)
        os._exit(bool(attempt([], name, path)))
    return not os.waitpid(child, 0)[1]


if __name__ == "__main__":
    order = json.loads(sys.argv.pop())
    report = Path(sys.argv.pop())
    outcome = attempt(order["before"], order["name"], order["path"])
    if not outcome:
        outcome["working"] = [one[0] for one in order["further"] if works_in_a_fork(*one)]
    report.write_text(json.dumps(outcome))
    os._exit(0)  # A module may have left a thread running.
