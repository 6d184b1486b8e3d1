"""Every check of a release that needs no build."""

from dataclasses import replace
from functools import partial

from imgbuild.core.findings import Findings
from imgbuild.inputs.checks import overrides
from imgbuild.inputs.lock_file import keep_lock, mention_newer_revisions
from imgbuild.inputs.resolver import Resolved, resolve
from imgbuild.pipeline.task import Task


def check(task: Task, *, frozen: bool, watch: bool = False) -> Resolved:
    """Resolve and render a release, and return it with all the findings. No lock is written.

    With `frozen`, a lock that is not up to date is an error too. `watch` also looks for moved refs.
    """
    recipe = task.recipe
    previous = recipe.read_lock()
    findings = Findings()
    with task.store.in_use():
        resolved = resolve(task.origins, previous, watch=watch)
        if resolved.is_valid:
            findings.attempt("templates", partial(task.render, resolved))
    mention_newer_revisions(recipe, findings)
    overrides.list_overrides(recipe.workspace, findings)
    if frozen and resolved.is_valid:
        findings.attempt("lock", partial(keep_lock, resolved, previous, frozen=True))
    return replace(resolved, findings=resolved.findings + findings.all())
