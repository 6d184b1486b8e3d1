from imgbuild.cli import command as cli
from imgbuild.cli import draw, options
from imgbuild.core.display import plural
from imgbuild.engine.client import Engine
from imgbuild.operations.diff import Difference, difference
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


@cli.command
@options.releases("old", metavar="A")
@options.releases("new", metavar="B")
@options.flag("--files", "Also list the files that differ: of two images, or else of the sources.")
@options.flag("--markdown", "Write it for a pull request's summary.")
@options.offline
def diff(
    workspace: Workspace, old: str, new: str, files: bool, markdown: bool, offline: bool
) -> cli.Answer:
    """Show what differs between A and B, each a release, a lock file or an image.

    An image with no lock inside is compared by its settings and installed packages. The exit code
    is 0 whether or not they differ.
    """
    result = difference(workspace, Store(), Engine(), (old, new), files=files, offline=offline)
    data = {
        "changes": [change._asdict() for change in result.changes],
        "commits": {name: commit_range._asdict() for name, commit_range in result.commits.items()},
        "files": [change._asdict() for change in result.files],
        "scores": [change._asdict() for change in result.scores],
    }
    text = _text(result)
    return cli.Answer(data, f"### {new}\n\n````\n{text}\n````\n" if markdown else text)


def _text(result: Difference) -> str:
    lines = [*map(str, result.changes)]
    for name, (gained, lost) in result.commits.items():
        lines += draw.listing(f"{name} gains {plural(len(gained), 'commit')}:", gained)
        lines += draw.listing(f"{name} loses {plural(len(lost), 'commit')}:", lost)
    scores = [
        f"{name}: {old or 'not measured'} -> {new or 'not measured'}"
        for name, old, new in result.scores
    ]
    lines += draw.listing("Scores:", scores, len(scores))
    marks = [f"{'M' if a and b else 'A' if b else 'D'} {path}" for path, a, b in result.files]
    lines += draw.listing(f"{plural(len(marks), 'file')} changed:", marks, len(marks))
    return "\n".join(lines) or "No differences."
