"""The `imgbuild` command. A command's module is imported only when it is run."""

import atexit
import gc
import keyword
from importlib import import_module
from pathlib import Path

import click

from imgbuild import __version__
from imgbuild.cli import repeats
from imgbuild.core import interrupts
from imgbuild.core.errors import did_you_mean

SECTIONS = {
    "Build": {
        "build": "Build a release, run its gates, and tag it.",
        "verify": "Check the pins and the image, and run its gates afresh.",
        "check": "Report every error that can be found without building.",
        "shell": "Open a shell in the stage where the last build failed.",
        "reproduce": "Build again with no cache, and compare.",
    },
    "Change": {
        "bump": "Move one pin, and show what changes.",
        "try": "Build and gate a working tree or another variation.",
        "bisect": "Find the change between two releases that fails a test.",
        "lock": "Write a release's lock.",
        "checkout": "Write the exact tree that would be built.",
        "refresh": "Write a patch back from a checkout.",
        "init": "Start a workspace, or its CI pipeline.",
    },
    "Inspect": {
        "diff": "Compare two releases, locks or images.",
        "audit": "Show which CUDA code can run on a GPU.",
        "render": "Write the stand-alone Dockerfile and its context.",
    },
    "Distribute": {
        "fetch": "Fill the store, so that --offline works.",
        "bundle": "Pack every input into one archive, or load one.",
        "warm": "Fill a release's JIT caches, so that sync can copy them.",
        "sync": "Copy a release to nodes, and move its tag on all.",
        "promote": "Send a release to a group, and move the group's tag.",
        "status": "Show the releases, the groups and the running builds.",
        "rollback": "Move a group's or a release's tag back.",
        "forget": "Remove a retired node from a tag's history.",
    },
    "This machine": {
        "doctor": "Check that this machine can build and run images.",
        "gc": "Free disk space.",
        "schema": "Print the release file's JSON schema, for editors.",
        "completion": "Print the script for shell completion.",
    },
}
COMMANDS = [name for section in SECTIONS.values() for name in section]


class _Commands(repeats.Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(import_module(f"imgbuild.cli.{name}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'. {did_you_mean(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-C",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The workspace. Default: this folder.",
)
@click.option("-v", "--verbose", is_flag=True, help="Log each command that is run, with its time.")
@click.version_option(__version__, prog_name="imgbuild", message="%(prog)s %(version)s")
def imgbuild(folder: Path | None, verbose: bool) -> None:
    """Reproducible, gated images of vLLM forks and other CUDA projects."""


def main() -> None:
    # A run creates many objects and few cycles, so garbage collection mostly wastes time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    interrupts.handle_signals()
    imgbuild(prog_name="imgbuild")
