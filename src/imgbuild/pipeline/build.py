"""A build, from the release file to the tag."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from imgbuild.core import events
from imgbuild.core.errors import BuildFailed
from imgbuild.core.findings import Findings, all_checked
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.image import KEY_LABEL, Image
from imgbuild.inputs.lock_file import accept
from imgbuild.inputs.resolver import Resolved, fetch, resolve
from imgbuild.pipeline import exchange, last_build
from imgbuild.pipeline.artifacts import stored_artifacts
from imgbuild.pipeline.assemble import Options, assemble
from imgbuild.pipeline.failure import remembering_failure
from imgbuild.pipeline.gate import Outcome, is_earned, mention_missing_baselines, run_gates, tag
from imgbuild.pipeline.gpu import check_gpu
from imgbuild.pipeline.last_build import LastBuild
from imgbuild.pipeline.push import push
from imgbuild.pipeline.task import Task


def build(task: Task, options: Options, *, frozen: bool = False, again: bool = False) -> Outcome:
    """Lock, build and gate a release. If it passes, tag it and push it.

    With `again`, an image is tagged although a rollback took the tag from it.
    """
    with task.writing_candidate():
        resolved = lock_for_build(task, frozen=frozen)
        mention_missing_baselines(task)
        rendering = task.render(resolved)
        with remembering_failure(task.recipe, task.store):
            image = build_candidate(task, rendering, options)
        earned = is_earned(task, image, again=again)
        outcome = run_gates(task, rendering.plan.lock, image, reuse=True, is_earned=earned)
        outcome = tag(task, outcome, again=again)
        outcome = push(task, outcome)
        failures = exchange.send(task.engine, task.store, rendering, options.artifacts_to)
        return replace(outcome, findings=outcome.findings + failures)


def lock_for_build(task: Task, *, frozen: bool = False) -> Resolved:
    """Resolve the release and check the engine. Raise all their errors, or write the lock."""
    findings = Findings()
    with task.writing_lock_file(), ThreadPoolExecutor(1) as background:
        engine_check = background.submit(findings.attempt, "engine", task.engine.require)
        resolved = resolve(task.origins, task.recipe.read_lock())
        engine_check.result()
        resolved = replace(resolved, findings=all_checked(resolved.findings) + findings.all())
        accept(resolved, frozen=frozen)
    return resolved


def build_candidate(
    task: Task, rendering: Rendering, options: Options, *, will_be_gated: bool = True
) -> Image:
    """Return the image that a rendering describes, and build it if needed. No gate runs yet."""
    recipe, store, lock = task.recipe, task.store, rendering.plan.lock
    last = last_build.recall(recipe, store)
    if image := _unchanged_image(task, rendering, last, options):
        events.note("nothing has changed since the last build")
        if not (last and (last.key, last.identity) == (rendering.key, image.identity)):
            last_build.remember(store, rendering, image)
        return image

    exchange.receive(task.engine, store, rendering, options.artifacts_from)
    # To export a cache, the real compile stages must run.
    stored = {} if options.cache_to else stored_artifacts(store, rendering)
    to_compile = rendering.to_compile(stored)
    last_build.announce(rendering, last, to_compile)
    driver = ""
    if to_compile and will_be_gated:  # Before the downloads, since they take long too.
        driver = check_gpu(recipe, task.origins.base(lock.base), lock, options)
    fetch(task.origins, lock)
    installs = not last or last.lock.stored() != lock.stored()
    image = assemble(
        task, rendering, task.candidate, options, stored, installs=installs, driver=driver
    )
    # Our locks are in the store, so they do not stop a build with another store on this engine.
    if image.labels.get(KEY_LABEL) != rendering.key:
        message = f"another build took the tag {task.candidate} before this one could be gated"
        raise BuildFailed(message, "Run it again, and give each workspace its own 'name'.")
    last_build.remember(store, rendering, image)
    return image


def _unchanged_image(
    task: Task, rendering: Rendering, last: LastBuild | None, options: Options
) -> Image | None:
    """Return the image if it has been built already, and no option needs BuildKit to run."""
    if options.cache_to:
        return None
    image = None
    if last and last.key == rendering.key:
        image = last_build.find_image(task.engine, last, task.recipe.tag, task.candidate)
    image = image or gated_image(task, rendering.key)
    # An artifact that must be sent and is not in the store can only come from a build.
    if image and options.artifacts_to:
        stored = stored_artifacts(task.store, rendering)
        return image if stored.keys() == rendering.artifact_keys.keys() else None
    return image


def gated_image(task: Task, key: str) -> Image | None:
    """Return the tagged image or the candidate with a build key, if any store has gated it here."""
    engine, journal, tag = task.engine, task.journal, task.recipe.tag
    for image in engine.inspect([tag, task.candidate]):
        if image.labels.get(KEY_LABEL) == key and not engine.is_derived(image):
            is_tagged = journal.history(tag).has(image.identity)
            if is_tagged or journal.results(image.identity).measurements:
                return image
    return None
