"""Checks the pins against the lock and an image against the release, and reruns its gates."""

from collections.abc import Collection
from dataclasses import replace

from imgbuild.context import Context
from imgbuild.core import events
from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.core.findings import Finding, Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import render
from imgbuild.engine.image import KEY_LABEL, Image
from imgbuild.image import tags
from imgbuild.pipeline.check import check
from imgbuild.pipeline.gate import Outcome, gate_runner, run_gates, tag
from imgbuild.pipeline.outdated import changes_since
from imgbuild.pipeline.planning import plan_of
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.probes import SERVING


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
        if promote:
            tags.refuse_trial(image)
        findings = () if only else _problems(context, lock, image, promote=promote)
        outcome = run_gates(context, lock, image, reuse=False, only=only, promoting=promote)
        outcome = replace(outcome, findings=findings)
        return tag(context, outcome) if promote and not only else outcome


def verify_server(
    context: Context, reference: str | None, url: str, only: Collection[str]
) -> Outcome:
    """Run the serving checks against a running server. The image only provides Python."""
    recipe = context.recipe
    names = [reference] if reference else [recipe.tag, context.candidate]
    image = next(filter(None, map(context.engine.image, names)), None)
    if not image:
        raise context.not_built(f"{context.engine} has no image {' or '.join(names)}")
    serving = {
        n: g for n, g in context.release.gates.items() if g.cluster or (g.probe or n) == SERVING
    }
    serving = serving or {SERVING: Gate()}
    for name in set(only) - serving.keys():
        raise BadInput(f"'{name}' is not a gate that checks a server", did_you_mean(name, serving))
    release = context.release.model_copy(update={"gates": serving})
    context = replace(context, recipe=replace(recipe, release=release))
    runner = replace(gate_runner(context, context.require_lock(), image), against=url)
    receipt = runner.run(reuse=False, only=only or serving)
    results = tuple(
        result.model_copy(update={"blocking": result.state != "pass"})
        for result in receipt.gates[1:]
    )
    return Outcome(image, receipt.model_copy(update={"gates": results}))


def _problems(context: Context, lock: Lock, image: Image, *, promote: bool) -> tuple[Finding, ...]:
    """An image built with other settings may work, but it must not get the release's tag."""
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
            events.warn(
                Warn.OLDER_IMAGE, f"{message}; what differs: {some([c.subject for c in changes])}"
            )
    return found.all()
