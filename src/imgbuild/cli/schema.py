import json

import click

from imgbuild.recipe.schema import editor_schema


@click.command
def schema() -> None:
    """Print the JSON schema of a release file, for validation and completion in an editor."""
    click.echo(json.dumps(editor_schema(), indent=2))
