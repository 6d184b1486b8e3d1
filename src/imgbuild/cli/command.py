"""What every command shares: -C, -v, --json, progress output and exit codes."""

import errno
import functools
import json
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from imgbuild.cli import draw, nodes, options
from imgbuild.cli.debug_log import DebugLog
from imgbuild.cli.progress import showing_progress
from imgbuild.core import disk, events
from imgbuild.core.display import redact
from imgbuild.core.errors import BadInput, Damaged, Error, MissingResource
from imgbuild.core.findings import ReleaseErrors, exit_code
from imgbuild.core.warning_kinds import Warn
from imgbuild.recipe.workspace import Workspace

if TYPE_CHECKING:
    from imgbuild.pipeline.task import Task
    from imgbuild.recipe.load import Recipe

INTERRUPTED = 130
_REPAIRS = 2  # The git objects and the files are found damaged one after the other.
# These keep a debug log, and `status` sees them run. `bisect` calls `watch` itself.
_LONG = {"build", "try", "verify", "reproduce", "warm", "sync", "promote", "rollback"}
_MACHINE_FAULTS = {errno.EROFS, errno.ENOMEM, errno.EIO, errno.EMFILE, errno.EFBIG}


@dataclass(frozen=True)
class Answer:
    """A command's result, for programs and for people."""

    data: dict[str, Any]
    text: str
    exit_code: int = 0
    then: Callable[[], int] | None = None
    """Takes over the terminal after the text, and gives the exit code. Not with --json."""


def command(function: Callable[..., Answer]) -> click.Command:
    """Turn a function that takes the workspace and returns an `Answer` into a command."""

    @functools.wraps(function)
    def run(folder: Path | None, as_json: bool, verbose: bool, **arguments: Any) -> None:
        current = click.get_current_context()
        parent = current.parent
        verbose = verbose or bool(parent and parent.params["verbose"])
        log = current.obj = DebugLog()
        root = (folder or (parent and parent.params["folder"]) or Path()).absolute()
        workspace = Workspace(root)

        def work() -> Answer:
            return function(workspace, **nodes.with_groups(current.command, workspace, arguments))

        with events.listening(log):
            answer, failed = _answer(work, verbose)
        log.write(f"exit status {answer.exit_code}\n{click.unstyle(answer.text)}")
        if as_json:
            click.echo(json.dumps({"ok": not answer.exit_code} | answer.data, indent=2))
        if answer.text and (failed or not as_json):
            # If an error cannot be shown, as when the terminal is gone, its exit code still counts.
            with suppress(OSError) if failed else nullcontext():
                click.echo(answer.text.encode(errors="backslashreplace").decode(), err=failed)
        sys.exit(answer.then() if answer.then and not as_json else answer.exit_code)

    click_command = click.command(function.__name__.rstrip("_"), cls=nodes.Command)(run)
    click_command.params += [
        click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document."),
        click.Option(["-C", "folder"], type=options.FOLDER, metavar="DIR", help="The workspace."),
        click.Option(["-v", "--verbose"], is_flag=True, help="Log each command that is run."),
    ]
    return click_command


def _answer(work: Callable[[], Answer], verbose: bool) -> tuple[Answer, bool]:
    """Return the answer of a command, and whether it describes an error that was raised."""
    try:
        with showing_progress(verbose=verbose):
            return _repairing(work), False
    except KeyboardInterrupt:
        error = Error("interrupted", "Run it again to resume.")
        error.exit_code = INTERRUPTED
    except OSError as failure:
        error = _explained(failure)
    except Error as failure:
        error = failure
    return _failure(error), True


def _explained(failure: OSError) -> Error:
    if disk.is_full(failure):
        return disk.DiskFull(str(failure.filename or ""))
    message = f"{failure.filename or 'a file'}: {failure.strerror or failure}"
    return MissingResource(message) if failure.errno in _MACHINE_FAULTS else BadInput(message)


def _repairing(work: Callable[[], Answer]) -> Answer:
    """Run a command, and again after each repair of the store. Every command is safe to repeat."""
    for _ in range(_REPAIRS):
        try:
            return work()
        except Damaged as damage:
            message = "the store is damaged; what it has lost will be fetched again"
            events.warn(Warn.STORE_REPAIRED, message)
            damage.repair()
    try:
        return work()
    except Damaged as damage:
        raise MissingResource(str(damage), "Check the disk, and run: imgbuild doctor") from None


def _failure(error: Error) -> Answer:
    message = redact(error.message)
    advice = redact(error.advice)
    findings = error.findings if isinstance(error, ReleaseErrors) else ()
    data = {"error": message, "advice": advice, "findings": [*map(asdict, findings)]}
    text = draw.findings(findings) if findings else draw.error(message, advice)
    return Answer(data, text, error.exit_code)


def for_each(releases: list[str], work: Callable[[str], Answer]) -> Answer:
    """Run on several releases and combine the results. One failure does not stop the others."""
    answers = {}
    for name in releases:
        try:
            answers[name] = work(name)
        except Error as error:
            if len(releases) == 1:
                raise
            answers[name] = _failure(error)
    code = exit_code(answer.exit_code for answer in answers.values())
    data = [{"release": name, "ok": not a.exit_code} | a.data for name, a in answers.items()]
    titled = (
        f"{click.style(name, bold=True)}\n{a.text}" if len(answers) > 1 else a.text
        for name, a in answers.items()
    )
    return Answer({"releases": data}, "\n\n".join(titled), code)


def task(
    workspace: Workspace, release: str, *, offline: bool = False, cluster: tuple[str, ...] = ()
) -> "Task":
    # Imported late, since `audit` starts three times faster without these.
    from imgbuild.engine.client import Engine
    from imgbuild.pipeline.task import Task
    from imgbuild.recipe.load import load
    from imgbuild.store.store import Store

    if not workspace.root.is_dir():
        raise BadInput(f"there is no folder {workspace.root}")
    recipe = load(workspace, release)
    if cluster:
        from imgbuild.fleet.reservation import check_offer

        check_offer(recipe, cluster)
    if click.get_current_context().command.name in _LONG:
        watch(recipe)
    return Task(recipe, Store(), Engine(), offline, cluster)


def watch(recipe: "Recipe") -> None:
    """Keep a debug log of this command with a release's logs, and let `status` see it run."""
    from imgbuild.cli.activity import reporting

    current = click.get_current_context()
    current.obj.keep_for(recipe.workspace, recipe.name)
    current.with_resource(reporting(str(current.command.name), recipe))
