import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags and releases.

    For bash, put this into ~/.bashrc: eval "$(imgbuild completion bash)"
    """
    completer = _SHELLS[shell](context.find_root().command, {}, "imgbuild", "_IMGBUILD_COMPLETE")
    click.echo(completer.source())
