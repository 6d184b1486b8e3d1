"""Checks that the requirements of a project that we built are installed.

Its setup.py may require more than the requirement files that the release names.
"""

import sys
from collections.abc import Collection, Iterator, Mapping
from importlib.metadata import Distribution
from pathlib import Path

from gates.lib.probe import Image

# The image need not have `packaging`, so imgbuild sends its own.
sys.path.insert(0, str(Path(__file__).parents[2] / "vendor"))

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def unmet(
    image: Image, project: Distribution, installed: Mapping[str, Distribution]
) -> Iterator[str]:
    """Yield a problem for each requirement of a project that the image does not meet.

    The release decides the version of what it overrides or builds, and may exclude anything.
    """
    sources = image.lock.get("sources", {}).values()
    chosen = {*image.overridden, *(s["package"]["name"] for s in sources if "package" in s)}
    waiting = [(project, "")]
    seen: set[tuple[str, str]] = set()
    while waiting:
        dependent, extra = waiting.pop()
        who = dependent.metadata["Name"] + (f"[{extra}]" if extra else "")
        for name, wanted in _requirements(dependent, extra, image.excluded):
            if not (provider := installed.get(name)):
                yield f"{who} requires {name}, which is neither installed nor excluded"
                continue
            if wanted.specifier and not wanted.specifier.contains(
                provider.version, prereleases=True
            ):
                problem = f"{who} requires {name}{wanted.specifier}"
                problem += f", and the image has {provider.version}"
                if name in chosen:
                    print(f"{problem}, as the release chose")
                else:
                    yield problem
            extras = {(name, one) for one in wanted.extras if name not in image.overridden} - seen
            seen |= extras
            waiting += [(provider, one) for _, one in sorted(extras)]


def _requirements(
    project: Distribution, extra: str, excluded: Collection[str]
) -> Iterator[tuple[str, Requirement]]:
    """Yield the requirements that apply here: the project's own, or those that an extra adds."""
    for wanted in map(Requirement, project.requires or ()):
        name = canonicalize_name(wanted.name)
        is_own = not wanted.marker or wanted.marker.evaluate({"extra": ""})
        is_added = not is_own and wanted.marker and wanted.marker.evaluate({"extra": extra})
        if (is_added if extra else is_own) and name not in excluded:
            yield name, wanted
