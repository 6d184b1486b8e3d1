from pathlib import Path

from imgbuild.cli import command as cli
from imgbuild.cli import options, outcome
from imgbuild.display import redact
from imgbuild.errors import BadInput
from imgbuild.pipeline import build as pipeline
from imgbuild.pipeline.assemble import Options
from imgbuild.recipe.values import check_repository
from imgbuild.recipe.workspace import Workspace

_LOCAL_CACHES = {"type=local", "type=inline"}


@cli.command
@options.release
@options.locked
@options.offline
@options.jobs
@options.builder
@options.value("--cache-from", "SPEC", "A BuildKit cache to read, as for buildx.", multiple=True)
@options.value("--cache-to", "SPEC", "A BuildKit cache to write, as for buildx.", multiple=True)
@options.value("--push", "REPO", "Push the tags to this repository, once the gates have passed.")
@options.resources
@options.junit
def build(
    workspace: Workspace,
    release: str,
    locked: bool,
    offline: bool,
    jobs: int | None,
    builder: str | None,
    cache_from: tuple[str, ...],
    cache_to: tuple[str, ...],
    push: str | None,
    ignore_resources: bool,
    junit_file: Path | None,
) -> cli.Answer:
    """Check, lock, fetch and build RELEASE, run its gates, and tag it if they pass.

    An image that does not pass stays as NAME:RELEASE-candidate. The receipt, the bill of materials
    and the logs are under .imgbuild/RELEASE.
    """
    try:
        push = push and check_repository(push)
    except ValueError as error:
        raise BadInput(f"--push: {error}") from None
    if offline:
        _refuse_network(push, {"--cache-from": cache_from, "--cache-to": cache_to})
    context = cli.context(workspace, release, offline=offline)
    how = Options(jobs, builder, cache_from, cache_to, ignore_resources)
    result = pipeline.build(context, how, frozen=locked, push_to=push)
    outcome.write_junit(junit_file, [result])
    return cli.Answer(outcome.data(result), outcome.text(context, result), result.exit_code)


def _refuse_network(push: str | None, caches: dict[str, tuple[str, ...]]) -> None:
    given = [f"--push {push}"] if push else []
    for flag, specs in caches.items():
        given += [f"{flag} {spec}" for spec in specs if not _LOCAL_CACHES & {*spec.split(",")}]
    if given:
        message = f"--offline allows no network, and {redact(given[0])} needs one"
        raise BadInput(message, "Leave out one of the two.")
