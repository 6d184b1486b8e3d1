"""Writes a release's summary.md, receipt.json and SBOM, which always describe the same run."""

import json

from imgbuild.core.files import write
from imgbuild.engine.client import Engine
from imgbuild.gating.suite import Suite
from imgbuild.image.receipt import Receipt
from imgbuild.recipe.load import Recipe
from imgbuild.store.records import Memo
from imgbuild.store.store import Store

_SBOMS = Memo("sbom", str)


def sbom_text(suite: Suite, engine: Engine, store: Store) -> str:
    """Return the image's SBOM as JSON. The first call for an image reads files from it."""
    name, identity = suite.recipe.release.name, suite.image.identity

    def make() -> str:
        from imgbuild.image.sbom import sbom  # A build in which nothing has changed needs neither.
        from imgbuild.image.system import system_of

        components = sbom(
            suite.lock, name, identity, system_of(engine, suite.image, suite.lock.reuses)
        )
        return json.dumps(components, indent=2) + "\n"

    return store.memo(_SBOMS, [name, identity, suite.lock_sha256], make)


def write_reports(recipe: Recipe, receipt: Receipt, sbom: str, store: Store) -> None:
    folder = recipe.reports
    reports = {
        folder / "sbom.cdx.json": sbom.encode(),
        folder / "summary.md": _summary(receipt).encode(),
        folder / "receipt.json": receipt.model_dump_json(indent=2).encode() + b"\n",
    }
    with store.locked(f"the reports in {folder.resolve()}"):
        outdated = [p for p, new in reports.items() if not p.is_file() or p.read_bytes() != new]
        # If this is interrupted, a report is missing. None is left from another run.
        for path in outdated:
            path.unlink(missing_ok=True)
        for path in outdated:
            write(path, reports[path])


def _summary(receipt: Receipt) -> str:
    """Return a receipt as Markdown, for the summary of a CI run."""
    lines = [
        f"### {receipt.release} `{receipt.identity[:12]}`",
        "",
        "| Gate | Result | Scores |",
        "|---|---|---|",
    ]
    for result in receipt.gates:
        scores = ", ".join(f"{name} {value:g}" for name, value in result.scores.items())
        lines.append(f"| {result.gate} | {result.state} | {scores.replace('|', '/')} |")
    return "\n".join([*lines, "", ""])
