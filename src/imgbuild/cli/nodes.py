"""Options that name nodes. Each takes `--to a b`, `--to a,b` and `--to a --to b`, and groups."""

from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

from imgbuild.cli import repeats
from imgbuild.recipe.workspace import Workspace


class NodesOption(click.Option):
    pass


class NodesArgument(click.Argument):
    pass


class Command(repeats.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click has no option with many values, so the option is repeated for each."""
        flags = {o for param in self.params if isinstance(param, NodesOption) for o in param.opts}
        more: dict[int, str] = {}
        for index, word in enumerate(takewhile(lambda word: word != "--", args)):
            if (flag := word.partition("=")[0]) in flags:
                first = index + (1 if "=" in word else 2)
                values = takewhile(lambda value: not value.startswith("-"), args[first:])
                more |= {first + offset: flag for offset, _ in enumerate(values)}
        if more and not ctx.resilient_parsing:
            self._leave_the_arguments(ctx, args, more)
        spread = [f"{more[i]}={word}" if i in more else word for i, word in enumerate(args)]
        return super().parse_args(ctx, spread)

    def _leave_the_arguments(
        self, ctx: click.Context, args: list[str], more: dict[int, str]
    ) -> None:
        """Take words out of `more` that are the command's own, as in `sync --to spark-2 r27`."""
        rest = [word for index, word in enumerate(args) if index not in more]
        given, _, _ = self.make_parser(ctx).parse_args(rest)
        folder = given.get("folder")
        folder = folder if isinstance(folder, str) else ctx.find_root().params.get("folder")
        releases = Workspace(Path(folder or ".")).releases(built_in=True)
        for argument in (param for param in self.params if isinstance(param, click.Argument)):
            if not isinstance(given.get(str(argument.name)), str):
                named = [index for index in more if args[index] in releases]
                for index in (named or [*more] * argument.required)[-1:]:
                    del more[index]


def with_groups(
    command: click.Command, workspace: Workspace, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a command's arguments, with each group's nodes in its place."""
    expanded = dict(arguments)
    for param in command.params:
        if isinstance(param, NodesOption | NodesArgument) and (
            values := arguments[str(param.name)]
        ):
            from imgbuild.recipe.groups import expand  # `audit` starts faster without it.

            names = (name.strip() for value in values for name in value.split(","))
            expanded[str(param.name)] = expand(workspace, names)
    return expanded
