import re
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from imgbuild.cli import command as cli
from imgbuild.cli import options, outcome
from imgbuild.core.errors import BadInput, Error
from imgbuild.engine.client import Engine
from imgbuild.pipeline import verify as pipeline
from imgbuild.pipeline.gate import Outcome
from imgbuild.recipe.gate import ServerUrl
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.releases("target", required=False, metavar="[RELEASE|IMAGE]")
@options.flag("--promote", "Take the candidate, and tag it if all gates pass.")
@options.only
@options.value("--against", "URL", "Instead, run the serving checks on this running server.")
@options.cluster
@options.again
@options.offline
@options.junit
def verify(
    workspace: Workspace,
    target: str | None,
    promote: bool,
    only: tuple[str, ...],
    against: str | None,
    cluster: tuple[str, ...],
    again: bool,
    offline: bool,
    junit_file: Path | None,
) -> cli.Answer:
    """Check the pins, check the image against its lock, and run all its gates again.

    The image of a release is NAME:RELEASE, or else its candidate. With no argument, every release
    that has a lock is verified.
    """
    if promote and only:
        raise BadInput("--only never promotes, since a tag needs every gate")
    if again and not promote:
        raise BadInput("--again needs --promote")
    if against and (promote or offline or cluster or not target):
        raise BadInput("--against needs a RELEASE, and takes no --promote, --cluster or --offline")
    url = against and _server_url(against)
    outcomes: list[Outcome] = []

    def verify_one(release: str, image: str | None = None) -> cli.Answer:
        task = cli.task(workspace, release, offline=offline, cluster=cluster)
        if url:
            result = pipeline.verify_server(task, image, url, only)
        else:
            result = pipeline.verify(task, image, promote=promote, again=again, only=only)
        outcomes.append(result)
        return cli.Answer(outcome.data(result), outcome.text(task, result), result.exit_code)

    if target:
        release = _release_of(workspace, target)
        image = None if release == target else target
        answer = cli.for_each([release], partial(verify_one, image=image))
    else:
        locked = [name for name in workspace.releases() if workspace.lock(name).exists()]
        if not locked:
            message = f"no release in {workspace.root / 'versions'} has a lock"
            raise BadInput(message, "Build one first.")
        answer = cli.for_each(locked, verify_one)
    outcome.write_junit(junit_file, outcomes)
    return answer


def _server_url(text: str) -> str:
    try:
        return TypeAdapter(ServerUrl).validate_python(text)
    except ValidationError:
        raise BadInput(f"--against: '{text}' is not a URL, such as http://spark-1:8000") from None


def _release_of(workspace: Workspace, target: str) -> str:
    """Return the release that an argument names, either directly or through an image's label."""
    try:
        workspace.release_file(target)
    except Error:
        if not re.search(r":|^[0-9a-f]{12,}$", target):
            raise
        image = Engine().image(target)
        if not image or image.release is None:
            what = "was not built by imgbuild" if image else "is not in the engine"
            advice = "To look at any image: imgbuild audit IMAGE --arch 12.1a"
            raise BadInput(f"the image {target} {what}", advice) from None
        return image.release
    return target
