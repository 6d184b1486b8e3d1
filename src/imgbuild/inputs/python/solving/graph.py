"""Follows requirements through the locked packages, and through the extras of our own.

uv is never shown the projects that we build or that a base has, so it cannot do this.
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
    """The roots whose markers apply to the target, and their transitive requirements."""
    reached = request.applying(roots)
    followed: set[tuple[str, str]] = set()
    for one in reached:  # The list grows during the loop.
        for extra in ("", *sorted(one.extras)):
            if (one.name, extra) in followed:
                continue
            followed.add((one.name, extra))
            if one.name in request.ours:
                reached += request.applying(
                    (our_extra(request, one.name, extra) or Needs()).requires
                )
            elif one.name in summaries:
                reached += request.applying(_listed(summaries[one.name], extra), extra)
    return reached


def our_extra(request: Request, name: str, extra: str) -> Needs | None:
    """What an extra of a project that we build adds; None if its files do not say."""
    extras = request.ours[name] or {}
    return extras[extra]() if extra in extras else None


def with_our_extras(request: Request, summaries: Mapping[str, Summary]) -> Request:
    """The request, plus the requirements of each requested extra of our own projects."""
    if not any(request.ours.values()):
        return request
    asked = {
        (one.name, extra)
        for one in reach(request, request.wanted["run"], summaries)
        if one.name in request.ours
        for extra in one.extras
    }
    added = (our_extra(request, name, extra) for name, extra in sorted(asked))
    return request.plus(sum(filter(None, added), Needs()))


def _listed(summary: Summary, extra: str) -> Iterator[Requirement]:
    for line in summary.requires:
        # Most lines belong to extras that nobody asks for, and parsing them all is slow.
        if bool(extra) == bool(re.search(r";.*\bextra\b", line)):
            with suppress(CheckFailed):  # uv repairs some malformed lines, and has honoured them.
                yield parse_requirement(line, summary.file)
