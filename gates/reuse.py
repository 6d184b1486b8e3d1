"""Each library of a source with `build.reuse` has an origin that the lock allows.

The result names the origins, so the receipt has them. `identity` checks the libraries' content.
"""

from pathlib import Path

from gates.lib import wheels
from gates.lib.probe import Image, fail_on


def check(image: Image) -> str:
    problems = []
    lines = []
    for name, origins in wheels.origins(image).items():
        if not (pin := image.lock.get("sources", {}).get(name, {}).get("reuse")):
            continue  # It is the base's.
        file = pin["wheel"]["file"]
        allowed = tuple(
            f"/{path}" for path, origin in pin["libraries"].items() if origin != "source"
        )
        if origins["wheel"] != pin["wheel"]["sha256"]:
            problems.append(f"{name} has libraries from another wheel than {file}")
        others = (path for path in origins["reused"] if not path.endswith(allowed))
        problems += [f"{path} is from {file}, and the lock has it compiled" for path in others]
        lines.append(f"from {file}: {_names(origins['reused']) or 'nothing'}")
        lines.append(f"compiled: {_names(origins['compiled']) or 'nothing'}")
    fail_on(problems)
    return "\n".join(lines)


def _names(paths: list[str]) -> str:
    return ", ".join(Path(path).name for path in paths)
