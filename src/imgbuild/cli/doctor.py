from dataclasses import asdict

from imgbuild.cli import command as cli
from imgbuild.cli import draw
from imgbuild.core.findings import verdict
from imgbuild.engine.client import Engine
from imgbuild.operations.doctor import examine
from imgbuild.recipe.workspace import Workspace


@cli.command
def doctor(workspace: Workspace) -> cli.Answer:
    """Check that this machine has what a build needs, and say how to install what is missing."""
    findings = examine(Engine(), workspace)
    data = {"findings": [*map(asdict, findings)]}
    return cli.Answer(data, draw.findings(findings), verdict(findings))
