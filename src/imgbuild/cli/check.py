from collections import Counter
from dataclasses import asdict

from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.display import plural
from imgbuild.core.errors import BadInput
from imgbuild.core.findings import verdict
from imgbuild.pipeline.check import check as check_release
from imgbuild.recipe.workspace import Workspace


@cli.command
@options.optional_release
@options.locked
@options.offline
def check(workspace: Workspace, release: str | None, locked: bool, offline: bool) -> cli.Answer:
    """Report every error in RELEASE that can be found without building, and how to fix it.

    With no argument, every release in the workspace is checked. No lock is written.
    """

    def check_one(name: str) -> cli.Answer:
        task = cli.task(workspace, name, offline=offline)
        findings = check_release(task, frozen=locked, watch=True).findings
        counts = Counter(finding.level for finding in findings)
        errors = plural(counts["error"], "error") if counts["error"] else "No errors"
        text = f"{draw.findings(findings)}\n\n{errors}, {plural(counts['warning'], 'warning')}."
        return cli.Answer({"findings": [*map(asdict, findings)]}, text, verdict(findings))

    if not (releases := [release] if release else workspace.releases()):
        advice = "Name one, or run: imgbuild init"
        raise BadInput(f"there is no release in {workspace.root / 'versions'}", advice)
    return cli.for_each(releases, check_one)
