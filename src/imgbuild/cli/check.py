from dataclasses import asdict

from imgbuild.cli import command as cli
from imgbuild.cli import draw
from imgbuild.errors import BadInput
from imgbuild.findings import exit_code
from imgbuild.pipeline import prepare as pipeline
from imgbuild.recipe.workspace import Workspace
from imgbuild.text import plural


@cli.command
@cli.optional_release_argument
@cli.locked_option
@cli.offline_option
def check(workspace: Workspace, release: str | None, locked: bool, offline: bool) -> cli.Answer:
    """Report every fault of RELEASE that can be known without building, and what to do about it.

    With no argument, every release of the workspace is checked. No lock is written.
    """

    def one(name: str) -> cli.Answer:
        findings = pipeline.check(
            cli.job(workspace, name, offline=offline), frozen=locked, watch=True
        )
        errors, warnings = (
            sum(f.level == level for f in findings) for level in ("error", "warning")
        )
        summary = (
            f"{plural(errors, 'fault') if errors else 'No faults'}, {plural(warnings, 'warning')}."
        )
        data = {"findings": [*map(asdict, findings)]}
        return cli.Answer(
            data,
            f"{draw.findings(findings)}\n\n{summary}",
            exit_code(f.exit_code for f in findings),
        )

    if not (releases := [release] if release else workspace.releases()):
        raise BadInput(
            f"there is no release in {workspace.root / 'versions'}",
            "Name one, or run: imgbuild init",
        )
    return cli.for_each(releases, one)
