"""Refuses a variable whose value names another that cannot be filled in."""

from imgbuild.findings import Findings
from imgbuild.recipe.environment import ambiguous, as_text
from imgbuild.recipe.load import Recipe


def check_environments(recipe: Recipe, found: Findings) -> None:
    release = recipe.release
    every: dict[tuple[str, ...], dict[str, str]] = {
        ("env",): release.environment,
        ("toolchain", "env"): release.toolchain_environment,
    }
    for source in release.builds:
        every["sources", source, "build", "env"] = release.build_environment(source)
    for path, env in every.items():
        for name, other in ambiguous(env):
            detail = (
                f"{recipe.where(*path, name)}: {name} names ${other}, and the release does not "
                "give its whole value"
            )
            advice = "Write the value out. Accepted, the dollar sign stays in the text."
            if other == "MAX_JOBS" and path != ("env",):
                advice = "Only 'build.run' knows the number of jobs, as in: make -j$MAX_JOBS."
            found.doubt(as_text(".".join(path), name), "env", detail, advice)
