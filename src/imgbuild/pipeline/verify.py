"""Checks the pins against the lock and an image against the release, and reruns its gates."""

from collections.abc import Collection
from dataclasses import replace

from imgbuild.core import events
from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.core.findings import Finding, Findings
from imgbuild.core.warning_kinds import Warn
from imgbuild.engine.image import KEY_LABEL, Image
from imgbuild.gating.flow import gate_server
from imgbuild.gating.suite import Suite
from imgbuild.image import tags
from imgbuild.pipeline.check import check
from imgbuild.pipeline.gate import Outcome, run_gates, tag
from imgbuild.pipeline.outdated import changes_since
from imgbuild.pipeline.task import Task
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.probes import SERVING


def verify(
    task: Task,
    reference: str | None = None,
    *,
    promote: bool = False,
    again: bool = False,
    only: Collection[str] = (),
) -> Outcome:
    """Run all gates afresh on `reference`, or else on the release's tag or its candidate."""
    recipe = task.recipe
    own = [task.candidate] if promote else [recipe.tag, task.candidate]
    names = [reference] if reference else own
    with task.writing_candidate() if promote else task.using_store():
        lock = task.recipe.require_lock()
        image = _first_image(task, names)
        if promote:
            tags.refuse_trial(image)
        findings = () if only else _problems(task, image, promote=promote)
        outcome = run_gates(task, lock, image, reuse=False, only=only, promoting=promote)
        outcome = replace(outcome, findings=findings)
        return tag(task, outcome, again=again) if promote and not only else outcome


def verify_server(task: Task, reference: str | None, url: str, only: Collection[str]) -> Outcome:
    """Run the serving checks against a running server. The image only provides Python."""
    recipe = task.recipe
    image = _first_image(task, [reference] if reference else [recipe.tag, task.candidate])
    serving = {
        n: g for n, g in task.release.gates.items() if g.cluster or (g.probe or n) == SERVING
    }
    serving = serving or {SERVING: Gate()}
    for name in set(only) - serving.keys():
        raise BadInput(f"'{name}' is not a gate that checks a server", did_you_mean(name, serving))
    release = task.release.model_copy(update={"gates": serving})
    suite = Suite.of(replace(recipe, release=release), recipe.require_lock(), image)
    return Outcome(image, gate_server(suite, url, only or serving, task.journal))


def _first_image(task: Task, names: list[str]) -> Image:
    if image := next(filter(None, map(task.engine.image, names)), None):
        return image
    raise task.not_built(f"{task.engine} has no image {' or '.join(names)}")


def _problems(task: Task, image: Image, *, promote: bool) -> tuple[Finding, ...]:
    """Return the errors of `check`, and with `promote` also how the image is out of date.

    An image built with other settings may work, but it must not get the release's tag.
    """
    resolved = check(task, frozen=True)
    errors = tuple(finding for finding in resolved.findings if finding.level == "error")
    if errors or not (promote or KEY_LABEL in image.labels):
        return errors
    findings = Findings()
    name = task.recipe.name
    if promote and task.engine.is_derived(image):
        message = f"this image was built on top of {name}, and is not {name} itself"
        findings.fail("image", CheckFailed(message, f"Run: imgbuild build {name}"))
    elif changes := changes_since(image, task.render(resolved)):
        message = f"this image is not what {name} would build now"
        if promote:
            listed = "\n".join([f"{message}:", *map(str, changes)])
            findings.fail("image", CheckFailed(listed, f"Run: imgbuild build {name}"))
        else:
            events.warn(
                Warn.OLDER_IMAGE, f"{message}; what differs: {some([c.subject for c in changes])}"
            )
    return findings.all()
