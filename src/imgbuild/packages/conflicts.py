"""Requirements that cannot be met. uv stops at the first; here each is named and set aside."""

import re
from collections import defaultdict

from packaging.utils import canonicalize_name

from imgbuild.errors import CheckFailed
from imgbuild.findings import Findings, Subject
from imgbuild.packages.project import Requirement

_ADVICE = "Settle it with 'python.overrides' or 'python.exclude', or change the pin."


def without_contradictions(wanted: list[Requirement], found: Findings) -> list[Requirement]:
    """Report what contradicts an exact pin or names a URL, and return the rest."""
    by_name: dict[str, list[Requirement]] = defaultdict(list)
    for one in wanted:
        if one.requirement.url:
            advice = "Make it one of the sources, or name a version in 'python.overrides'."
            fault = CheckFailed(f"{one} is a URL, which no hash pins", advice)
            found.fail(Subject("python", item=one.name), fault)
        else:
            by_name[one.name].append(one)
    kept = []
    for name, group in by_name.items():
        pin, version = next(((one, v) for one in group if (v := _exact(one))), (None, None))
        against = [
            one
            for one in group
            if version
            and not one.requirement.specifier.contains(version, prereleases=True)
            and (_exact(one) or "").partition("+")[0] != version
        ]
        if against:
            message = f"{pin} contradicts {' and '.join(map(str, against))}"
            found.fail(Subject("python", item=name), CheckFailed(message, _ADVICE))
        kept += [one for one in group if one not in against]
    return kept


def blame(reasoning: str, wanted: list[Requirement], found: Findings) -> list[Requirement]:
    """Report a failed resolution, and return the requirements that had a part in it."""
    clauses = re.findall(r"you require (.*?)(?:, we can conclude|$)", reasoning, re.MULTILINE)
    words = {canonicalize_name(word) for word in re.findall(r"[\w.-]*\w", " ".join(clauses))}
    culprits = [one for one in wanted if one.name in words]
    asked = "".join(f"\nAsked for: {one}" for one in culprits[:10])
    subject = Subject("python", item=culprits[0].name) if culprits else "python"
    found.fail(subject, CheckFailed(reasoning + asked, _ADVICE))
    return culprits


def lacking_wheels(reasoning: str) -> set[str]:
    """The projects for which a source distribution might do."""
    return set(re.findall(r"Wheels are required for `([\w.-]+)`", reasoning))


def _exact(wanted: Requirement) -> str | None:
    pins = (s.version for s in wanted.requirement.specifier if s.operator in ("==", "==="))
    return next((version for version in pins if "*" not in version), None)
