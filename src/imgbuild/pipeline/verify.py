"""The pins against the lock, an image against the release, and then its gates, all afresh."""

from collections.abc import Collection
from dataclasses import replace

from imgbuild import events
from imgbuild.context import Context
from imgbuild.display import some
from imgbuild.engine.image import KEY_LABEL, Image
from imgbuild.errors import CheckFailed
from imgbuild.findings import Finding, Findings
from imgbuild.locking.resolve import check
from imgbuild.pipeline.gate import Outcome, run_gates, tag
from imgbuild.pipeline.outdated import changes_since
from imgbuild.pipeline.planning import plan_of
from imgbuild.recipe.lock import Lock
from imgbuild.stages.render import render


def verify(
    context: Context,
    reference: str | None = None,
    *,
    promote: bool = False,
    only: Collection[str] = (),
) -> Outcome:
    """`reference` is the image; without one, the release's tag and else its candidate."""
    recipe = context.recipe
    own = [context.candidate] if promote else [recipe.tag, context.candidate]
    names = [reference] if reference else own
    with context.exclusive():
        lock = context.require_lock()
        image = next(filter(None, map(context.engine.image, names)), None)
        if not image:
            raise context.not_built(f"{context.engine} has no image {' or '.join(names)}")
        findings = () if only else _faults(context, lock, image, promote=promote)
        outcome = run_gates(context, lock, image, reuse=False, only=only)
        outcome = replace(outcome, findings=findings)
        return tag(context, outcome) if promote and not only else outcome


def _faults(context: Context, lock: Lock, image: Image, *, promote: bool) -> tuple[Finding, ...]:
    """An image from other settings may well be sound, but it must not take the release's tag."""
    errors = tuple(f for f in check(context, lock, frozen=True) if f.level == "error")
    if errors or not (promote or KEY_LABEL in image.labels):
        return errors
    found = Findings()
    name = context.recipe.name
    if promote and context.engine.is_derived(image):
        message = f"this image was built on top of {name}, and is not {name} itself"
        found.fail("image", CheckFailed(message, f"Run: imgbuild build {name}"))
    elif changes := changes_since(image, render(plan_of(context.recipe, lock, context.store))):
        message = f"this image is not what {name} would build now"
        if promote:
            listed = "\n".join([f"{message}:", *map(str, changes)])
            found.fail("image", CheckFailed(listed, f"Run: imgbuild build {name}"))
        else:
            events.warn(f"{message}; what differs: {some([c.subject for c in changes])}")
    return found.all()
