"""A build, from the release file to the tag."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

from imgbuild.context import Context
from imgbuild.core import events
from imgbuild.core.errors import BuildFailed
from imgbuild.core.findings import Findings, all_checked
from imgbuild.dockerfile.render import Rendering, render
from imgbuild.engine.image import KEY_LABEL, Image
from imgbuild.gating.gpu.host import driver_cuda_version
from imgbuild.inputs.locking import accept, resolve
from imgbuild.inputs.resolver import Resolved
from imgbuild.pipeline import exchange, last_build
from imgbuild.pipeline.artifacts import stored_artifacts
from imgbuild.pipeline.assemble import Options, assemble
from imgbuild.pipeline.failure import remembering_failure
from imgbuild.pipeline.gate import Outcome, mention_missing_baselines, push, run_gates, tag
from imgbuild.pipeline.gpu import check_gpu
from imgbuild.pipeline.inputs import fetch_packages
from imgbuild.pipeline.planning import plan_of
from imgbuild.recipe.lock import Lock


def build(
    context: Context, options: Options, *, frozen: bool = False, push_to: Sequence[str] = ()
) -> Outcome:
    with context.exclusive():
        previous = context.read_lock()
        lock = accept(context, previous, preflight(context, previous), frozen=frozen)
        mention_missing_baselines(context)
        plan = plan_of(context.recipe, lock, context.store)
        rendering = render(plan, context.store)
        gpu_check = cache(partial(check_gpu, context, lock, options))
        with remembering_failure(context):
            image = candidate(context, rendering, options, gpu_check)
        outcome = run_gates(context, lock, image, reuse=True, rendering=rendering)
        outcome = tag(context, outcome)
        outcome = push(context, outcome, push_to)
        failures = exchange.send(context, rendering, options.artifacts_to)
        return replace(outcome, findings=outcome.findings + failures)


def build_trial(
    context: Context, previous: Lock | None, options: Options, resolved: Resolved | None = None
) -> tuple[Rendering, Image]:
    """The image of a variation, under its scratch tag."""
    assert context.recipe.trial
    lock = accept(context, previous, resolved or preflight(context, previous), frozen=False)
    rendering = render(plan_of(context.recipe, lock, context.store), context.store)
    return rendering, candidate(
        context, rendering, options, cache(partial(check_gpu, context, lock, options))
    )


def candidate(
    context: Context,
    rendering: Rendering,
    options: Options,
    gpu_check: Callable[[], str] = driver_cuda_version,
) -> Image:
    """Build the image that a rendering describes, without running any gate."""
    last = last_build.recall(context)
    stored = stored_artifacts(context.store, rendering)
    lacks_artifacts = options.artifacts_to and stored.keys() != rendering.artifact_keys.keys()
    can_skip = not (options.cache_to or lacks_artifacts)
    if can_skip and (image := last_build.unchanged_image(context, last, rendering.key)):
        events.note("nothing has changed since the last build")
        return image
    exchange.receive(context, rendering, options.artifacts_from)
    # To export a cache, the real compile stages must run.
    stored = {} if options.cache_to else stored_artifacts(context.store, rendering)
    expected = last_build.announce(context, rendering, last, stored)
    if expected.compiles:
        gpu_check()  # Before the downloads, which are long too.
    fetch_packages(context, rendering.plan.lock)
    image = assemble(context, rendering, context.candidate, options, expected, gpu_check, stored)
    if image.labels.get(KEY_LABEL) != rendering.key:
        message = f"another build took the tag {context.candidate} before this one could be gated"
        raise BuildFailed(message, "Run it again, and give each workspace its own 'name'.")
    last_build.remember(context, rendering, image)
    return image


def preflight(context: Context, previous: Lock | None) -> Resolved:
    """Run every check of `check`, and also check the engine."""
    found = Findings()
    with ThreadPoolExecutor(1) as meanwhile:
        asked = meanwhile.submit(found.attempt, "engine", context.engine.require)
        resolved = resolve(context, previous)
        asked.result()
    return replace(resolved, findings=all_checked(resolved.findings) + found.all())
