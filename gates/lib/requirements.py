"""Whether what a project that we built asks for is installed. A setup.py may ask for more than
the files that the release named."""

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
    """The release decides the version of what it overrides or builds, and may exclude anything."""
    sources = image.lock.get("sources", {}).values()
    chosen = {*image.overridden, *(s["package"]["name"] for s in sources if "package" in s)}
    waiting = [(project, "")]
    seen: set[tuple[str, str]] = set()
    while waiting:
        asker, extra = waiting.pop()
        who = asker.metadata["Name"] + (f"[{extra}]" if extra else "")
        for name, wanted in _requirements(asker, extra, image.excluded):
            if not (found := installed.get(name)):
                yield f"{who} requires {name}, which is neither installed nor excluded"
                continue
            if wanted.specifier and not wanted.specifier.contains(found.version, prereleases=True):
                problem = (
                    f"{who} requires {name}{wanted.specifier}, and the image has {found.version}"
                )
                if name in chosen:
                    print(f"{problem}, as the release chose")
                else:
                    yield problem
            extras = {(name, one) for one in wanted.extras if name not in image.overridden} - seen
            seen |= extras
            waiting += [(found, one) for _, one in sorted(extras)]


def _requirements(
    project: Distribution, extra: str, excluded: Collection[str]
) -> Iterator[tuple[str, Requirement]]:
    """Those that hold on this machine: the project's own, or those that an extra adds to them."""
    for wanted in map(Requirement, project.requires or ()):
        name = canonicalize_name(wanted.name)
        is_own = not wanted.marker or wanted.marker.evaluate({"extra": ""})
        is_added = not is_own and wanted.marker and wanted.marker.evaluate({"extra": extra})
        if (is_added if extra else is_own) and name not in excluded:
            yield name, wanted
