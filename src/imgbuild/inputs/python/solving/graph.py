"""Follows requirements through the locked packages, and through our own projects' extras.

uv cannot do this, since it is never shown the projects that we build or that a base has.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.python.project.requirement import Needs, Requirement, parse_requirement
from imgbuild.inputs.python.solving.contents import Summary
from imgbuild.inputs.python.solving.request import Request


def reach(
    request: Request, roots: Iterable[Requirement], summaries: Mapping[str, Summary]
) -> list[Requirement]:
    """Return the roots whose markers apply to the target, and their transitive requirements."""
    reached = request.applying(roots)
    followed: set[tuple[str, str]] = set()
    for need in reached:  # The list grows during the loop.
        for extra in ("", *sorted(need.extras)):
            if (need.name, extra) in followed:
                continue
            followed.add((need.name, extra))
            if need.name in request.ours:
                added = our_extra(request, need.name, extra) or Needs()
                reached += request.applying(added.requires)
            elif need.name in summaries:
                reached += request.applying(_listed(summaries[need.name], extra), extra)
    return reached


def our_extra(request: Request, name: str, extra: str) -> Needs | None:
    """Return what an extra of a project that we build adds, or None if its files do not say."""
    extras = request.ours[name] or {}
    return extras[extra]() if extra in extras else None


def with_our_extras(request: Request, summaries: Mapping[str, Summary]) -> Request:
    """Return the request, plus the requirements of each requested extra of our own projects."""
    if not any(request.ours.values()):
        return request
    requested = {
        (need.name, extra)
        for need in reach(request, request.wanted["run"], summaries)
        if need.name in request.ours
        for extra in need.extras
    }
    added = (our_extra(request, name, extra) for name, extra in sorted(requested))
    return request.plus(sum(filter(None, added), Needs()))


def _listed(summary: Summary, extra: str) -> Iterator[Requirement]:
    """Yield a package's requirements that belong to some extra, or for "" those that do not."""
    for line in summary.requires:
        # Most lines belong to extras that nobody asks for, and parsing them all is slow.
        if bool(extra) == bool(re.search(r";.*\bextra\b", line)):
            with suppress(CheckFailed):  # uv repairs some malformed lines, and has honoured them.
                yield parse_requirement(line, summary.file)
