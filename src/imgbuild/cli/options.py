"""Arguments and options that several commands share, and helpers to declare others."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from imgbuild.cli.nodes import NodesOption
from imgbuild.recipe.workspace import Workspace

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)


def flag(name: str, text: str) -> Decorator:
    return click.option(name, is_flag=True, help=text)


def value(names: str, metavar: str, text: str, **settings: Any) -> Decorator:
    """Declare an option that takes a value.

    `names` holds its spellings, and then the parameter's name if that differs, with spaces between.
    """
    return click.option(*names.split(), metavar=metavar, help=text, **settings)


def nodes(names: str, text: str, metavar: str = "NODE...", **settings: Any) -> Decorator:
    """Declare an option that takes groups and nodes."""
    return value(names, metavar, text, cls=NodesOption, multiple=True, **settings)


def releases(name: str, **settings: Any) -> Decorator:
    """Declare an argument that the shell completes with the names of releases."""
    return click.argument(name, shell_complete=_complete_release, **settings)


def _complete_release(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    folder = context.params.get("folder") or context.find_root().params.get("folder") or Path()
    return [name for name in Workspace(folder).releases(built_in=True) if name.startswith(typed)]


release = releases("release")
optional_release = releases("release", required=False)
offline = flag("--offline", "Use the store alone, and no network but a cluster gate's nodes.")
locked = flag("--locked", "Fail if the lock is not up to date.")
builder = value("--builder", "NAME", "The buildx builder. The gates still run here.")
jobs = value("--jobs -j", "N", "Compile jobs, up to jobs.max. Default: what fits.", type=COUNT)
resources = flag("--ignore-resources", "Build even with low memory or disk, or an unusable GPU.")
junit = value("--junit junit_file", "FILE", "Also write the results as JUnit XML.", type=FILE)
only = value("--only", "GATE", "Run just this gate. May be repeated.", multiple=True)
cluster = nodes("--cluster", "Run the cluster gates on these nodes, or on the free ones of them.")
again = flag("--again", "Tag the image although a rollback took the tag from it.")
