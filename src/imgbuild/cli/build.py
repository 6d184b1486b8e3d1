from dataclasses import replace
from pathlib import Path

from imgbuild.cli import command as cli
from imgbuild.cli import options, outcome
from imgbuild.core.display import redact
from imgbuild.core.errors import BadInput
from imgbuild.engine.node import HERE
from imgbuild.pipeline import build as pipeline
from imgbuild.pipeline.assemble import Options
from imgbuild.pipeline.exchange import Place
from imgbuild.recipe.values import check_repository
from imgbuild.recipe.workspace import Workspace

_LOCAL_CACHES = {"type=local", "type=inline"}


@cli.command
@options.release
@options.locked
@options.offline
@options.jobs
@options.builder
@options.nodes("--on", "Also compile on these nodes or buildx builders.")
@options.cluster
@options.again
@options.nodes(
    "--artifacts-from", "Registries' repositories or nodes to take artifacts from.", "PLACE..."
)
@options.nodes(
    "--artifacts-to", "Registries' repositories or nodes to send artifacts to.", "PLACE..."
)
@options.value("--cache-from", "SPEC", "A BuildKit cache to read, as for buildx.", multiple=True)
@options.value("--cache-to", "SPEC", "A BuildKit cache to write, as for buildx.", multiple=True)
@options.value(
    "--push",
    "REPO",
    "Push the tags and results to this repository, once the gates have passed. May be repeated.",
    multiple=True,
)
@options.resources
@options.junit
def build(
    workspace: Workspace,
    release: str,
    locked: bool,
    offline: bool,
    jobs: int | None,
    builder: str | None,
    on: tuple[str, ...],
    cluster: tuple[str, ...],
    again: bool,
    artifacts_from: tuple[str, ...],
    artifacts_to: tuple[str, ...],
    cache_from: tuple[str, ...],
    cache_to: tuple[str, ...],
    push: tuple[str, ...],
    ignore_resources: bool,
    junit_file: Path | None,
) -> cli.Answer:
    """Check, lock, fetch and build RELEASE, run its gates, and tag it if they pass.

    An image that does not pass stays as NAME:RELEASE-candidate. A gate that any machine has
    measured on the image does not run again. The receipt, the bill of materials, the compile
    profile and the logs are under .imgbuild/RELEASE.
    """
    try:
        push = tuple(dict.fromkeys(map(check_repository, push)))
    except ValueError as error:
        raise BadInput(f"--push: {error}") from None
    if offline:
        remote = {"--on": on, "--artifacts-from": artifacts_from, "--artifacts-to": artifacts_to}
        _refuse_network(push, {"--cache-from": cache_from, "--cache-to": cache_to} | remote)
    task = replace(
        cli.task(workspace, release, offline=offline, cluster=cluster), repositories=push
    )
    build_options = Options(
        jobs,
        builder,
        cache_from,
        cache_to,
        ignore_resources,
        workers=[name for name in on if name != HERE],
        artifacts_from=[*map(Place.parse, artifacts_from)],
        artifacts_to=[*map(Place.parse, artifacts_to)],
    )
    result = pipeline.build(task, build_options, frozen=locked, again=again)
    outcome.write_junit(junit_file, [result])
    return cli.Answer(outcome.data(result), outcome.text(task, result), result.exit_code)


def _refuse_network(push: tuple[str, ...], specs_by_flag: dict[str, tuple[str, ...]]) -> None:
    """Raise if --offline is combined with an option that needs a network."""
    remote_flags = [f"--push {repository}" for repository in push]
    for flag, specs in specs_by_flag.items():
        remote = (spec for spec in specs if not _LOCAL_CACHES & {*spec.split(",")})
        remote_flags += [f"{flag} {spec}" for spec in remote]
    if remote_flags:
        message = f"--offline allows no network, and {redact(remote_flags[0])} needs one"
        raise BadInput(message, "Leave out one of the two.")
