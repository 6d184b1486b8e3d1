"""Every check of a release that needs no build."""

from functools import partial

from imgbuild.context import Context
from imgbuild.core.findings import Finding, Findings
from imgbuild.dockerfile.render import render
from imgbuild.inputs.checks import overrides
from imgbuild.inputs.locking import keep_lock, mention_newer_revisions, resolve
from imgbuild.pipeline.planning import plan_of
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import Lock


def check(
    context: Context, previous: Lock | None, *, frozen: bool, watch: bool = False
) -> tuple[Finding, ...]:
    """With `frozen`, a lock that is not up to date is a problem too."""
    recipe = context.recipe
    found = Findings()
    with context.store.in_use():
        resolved = resolve(context, previous, watch=watch)
        if resolved.is_valid and _has_own_templates(recipe):
            plan = partial(plan_of, recipe, resolved.valid_lock(), context.store)
            found.attempt("templates", lambda: render(plan(), context.store))
    mention_newer_revisions(recipe, found)
    overrides.list_overrides(recipe.workspace, found)
    if frozen and resolved.is_valid:
        lock = resolved.valid_lock()
        found.attempt("lock", partial(keep_lock, context, previous, lock, frozen=True))
    return resolved.findings + found.all()


def _has_own_templates(recipe: Recipe) -> bool:
    """Rendering takes time, and the built-in templates have no fault to find."""
    workspace = recipe.workspace
    names = [recipe.template, *(build.template for build in recipe.release.builds.values())]
    names += [name for top in ("build", "fetch", "images") for name in workspace.files(top)]
    return any(name.endswith(".j2") and not workspace.is_built_in(name) for name in names)
