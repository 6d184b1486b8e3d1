"""A receipt as Markdown, for the summary of a CI run."""

from typing import Any


def summary(receipt: dict[str, Any]) -> str:
    lines = [
        f"### {receipt['release']} `{receipt['identity'][:12]}`",
        "",
        "| Gate | Result | Scores |",
        "|---|---|---|",
    ]
    for result in receipt["gates"]:
        scores = ", ".join(f"{name} {value:g}" for name, value in result.get("scores", {}).items())
        lines.append(f"| {result['gate']} | {result['state']} | {scores.replace('|', '/')} |")
    return "\n".join([*lines, "", ""])
