"""Checks that each `$NAME` in the value of an environment variable can be expanded."""

from imgbuild.core.findings import Findings
from imgbuild.recipe.environment import ambiguous, as_text
from imgbuild.recipe.load import Recipe


def check_environments(recipe: Recipe, findings: Findings) -> None:
    """Raise a doubt for each variable that refers to one whose whole value is not known."""
    release = recipe.release
    environments: dict[tuple[str, ...], dict[str, str]] = {
        ("env",): release.environment,
        ("toolchain", "env"): release.toolchain_environment,
    }
    for source in release.builds:
        environments["sources", source, "build", "env"] = release.build_environment(source)
    for gate in release.gates:
        environments["gates", gate, "env"] = release.gate_environment(gate)
    for patch in recipe.patches():
        if patch.kind == "script":
            env = environments.setdefault(("patches", patch.name, "env"), {})
            env |= release.patch_environment(patch)
    for path, env in environments.items():
        for name, referenced in ambiguous(env):
            where = f"the patch {path[1]}" if path[0] == "patches" else recipe.where(*path, name)
            reference = f"{name} names ${referenced}"
            detail = f"{where}: {reference}, and the release does not give its whole value"
            advice = "Write the value out. Accepted, the dollar sign stays in the text."
            if referenced == "MAX_JOBS" and path[0] in ("toolchain", "sources"):
                advice = "Only 'build.run' knows the number of jobs, as in: make -j$MAX_JOBS."
            findings.doubt(as_text(".".join(path), name), "env", detail, advice)
