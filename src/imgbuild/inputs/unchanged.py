"""Skips the checks of an input that passed them earlier today, with the same pin and settings.

Reading a large tree's CMake, or following every requirement of 200 packages, takes seconds.
"""

from collections.abc import Callable
from datetime import date
from typing import TypeVar

from imgbuild.core.findings import Finding, Findings, settle
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.origins import Origins
from imgbuild.recipe.model import Model
from imgbuild.store.records import Memo

P = TypeVar("P", bound=Model)
_FINDINGS = Memo("unchanged-input", tuple[Finding, ...])


def unless_unchanged(
    origins: Origins,
    locked: P | None,
    reads: Callable[[], object],
    work: Callable[[Findings], P | None],
    findings: Findings,
) -> P | None:
    """Return the pin that `work` makes, or skip `work` if it is known to make the `locked` pin.

    A skip repeats the findings of the earlier run. `reads` must return all that `work` reads,
    apart from the release's settings and the store, or None if that cannot be known.
    """
    recipe = origins.recipe
    if not locked or recipe.trial or (inputs := reads()) is None:
        return work(findings)
    # The date is in the key because some checks ask a server, and pass if it cannot be reached.
    key = [recipe.settings_digest, locked.plain(), inputs, origins.offline, str(date.today())]
    if (remembered := origins.store.recall(_FINDINGS, key)) is not None:
        findings.extend(remembered)
        return locked
    new_findings = Findings()
    try:
        pin = work(new_findings)
    finally:
        findings.extend(new_findings.all())
    has_passed = all(map(_is_final, settle(new_findings.all(), recipe.release.accept)))
    if pin == locked and has_passed and reads() == inputs:  # A file may have been saved meanwhile.
        origins.store.remember(_FINDINGS, key, new_findings.all())
    return pin


def _is_final(finding: Finding) -> bool:
    """Return whether a finding may be remembered.

    An error or a missed check must be tried again.
    """
    return finding.level != "error" and finding.warning != Warn.NOT_CHECKED.name
