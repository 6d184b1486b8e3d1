"""What every command has in common: -C, --json, progress, and how it ends."""

import errno
import functools
import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from imgbuild import events
from imgbuild.cli import draw
from imgbuild.cli.progress import showing_progress
from imgbuild.errors import BadInput, Damaged, Error, Lacking
from imgbuild.findings import Faults, exit_code
from imgbuild.recipe.workspace import Workspace
from imgbuild.text import redact

if TYPE_CHECKING:
    from imgbuild.pipeline.job import Job

INTERRUPTED = 130
_OF_THE_MACHINE = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EROFS,
    errno.ENOMEM,
    errno.EIO,
    errno.EMFILE,
    errno.EFBIG,
)


@dataclass(frozen=True)
class Answer:
    """A command's result, for programs and for people."""

    data: dict[str, Any]
    text: str
    exit_code: int = 0


def command(function: Callable[..., Answer]) -> click.Command:
    """Make a command of a function that takes the workspace and returns its answer."""

    @functools.wraps(function)
    def run(folder: Path | None, as_json: bool, **arguments: Any) -> None:
        parent = click.get_current_context().parent
        root = (folder or (parent and parent.params["folder"]) or Path()).absolute()
        answer, failed = _answer(lambda: function(Workspace(root), **arguments))
        if as_json:
            click.echo(json.dumps({"ok": not answer.exit_code} | answer.data, indent=2))
        if answer.text and (failed or not as_json):
            click.echo(answer.text.encode(errors="backslashreplace").decode(), err=failed)
        sys.exit(answer.exit_code)

    made = click.command(function.__name__)(run)
    made.params += [
        click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document."),
        click.Option(
            ["-C", "folder"],
            type=click.Path(file_okay=False, path_type=Path),
            metavar="DIR",
            help="The workspace.",
        ),
    ]
    return made


def _answer(work: Callable[[], Answer]) -> tuple[Answer, bool]:
    try:
        with showing_progress():
            return _repairing(work), False
    except KeyboardInterrupt:
        error = Error("interrupted", "Run it again to go on from here.")
        error.exit_code = INTERRUPTED
    except OSError as failure:
        kind = Lacking if failure.errno in _OF_THE_MACHINE else BadInput
        advice = (
            "Make room, for one with 'imgbuild gc', and run it again."
            if failure.errno == errno.ENOSPC
            else ""
        )
        error = kind(f"{failure.filename or 'a file'}: {failure.strerror or failure}", advice)
    except Error as failure:
        error = failure
    return _failure(error), True


def _repairing(work: Callable[[], Answer]) -> Answer:
    """Any command can be run twice, so that is how one goes on after damage to the store."""
    try:
        return work()
    except Damaged as damage:
        events.warn("the store is damaged; what it has lost will be fetched again")
        damage.repair()
    try:
        return work()
    except Damaged as damage:
        raise Lacking(str(damage), "Check the disk, and run: imgbuild doctor") from None


def _failure(error: Error) -> Answer:
    message, advice = redact(error.message), redact(error.advice)
    findings = error.findings if isinstance(error, Faults) else ()
    data = {"error": message, "advice": advice, "findings": [*map(asdict, findings)]}
    return Answer(
        data, draw.findings(findings) if findings else draw.error(message, advice), error.exit_code
    )


def for_each(releases: list[str], work: Callable[[str], Answer]) -> Answer:
    """One answer for several releases, of which none is held up by another's failure."""
    answers = {}
    for name in releases:
        try:
            answers[name] = work(name)
        except Error as error:
            if len(releases) == 1:
                raise
            answers[name] = _failure(error)
    code = exit_code(answer.exit_code for answer in answers.values())
    data = {
        "releases": [
            {"release": name, "ok": not a.exit_code} | a.data for name, a in answers.items()
        ]
    }
    titled = (
        f"{click.style(name, bold=True)}\n{a.text}" if len(answers) > 1 else a.text
        for name, a in answers.items()
    )
    return Answer(data, "\n\n".join(titled), code)


def job(workspace: Workspace, release: str, *, offline: bool = False) -> "Job":
    # Not at the top, since `audit` starts in a third of the time without these.
    from imgbuild.engine.client import Engine
    from imgbuild.pipeline.job import Job
    from imgbuild.recipe.load import load
    from imgbuild.store.files import Store

    if not workspace.root.is_dir():
        raise BadInput(f"there is no folder {workspace.root}")
    return Job(load(workspace, release), Store(), Engine(offline=offline))


def complete_release(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    folder = context.params.get("folder") or context.find_root().params.get("folder") or Path()
    return [name for name in Workspace(folder).releases(built_in=True) if name.startswith(typed)]


release_argument = click.argument("release", shell_complete=complete_release)
optional_release_argument = click.argument(
    "release", required=False, shell_complete=complete_release
)
offline_option = click.option(
    "--offline", is_flag=True, help="Use the store alone, and no network."
)
locked_option = click.option("--locked", is_flag=True, help="Fail if the lock is not up to date.")
jobs_option = click.option(
    "--jobs",
    "-j",
    type=click.IntRange(min=1),
    metavar="N",
    help="Compile jobs, instead of what fits in memory. Never more than jobs.max.",
)
builder_option = click.option(
    "--builder", metavar="NAME", help="The buildx builder. The gates still run here."
)
resources_option = click.option(
    "--ignore-resources", is_flag=True, help="Build even with too little free memory or disk."
)
