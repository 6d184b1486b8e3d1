"""Cargo's settings for a build with no network, in folders that rust.sh makes."""

import json
from collections.abc import Iterator, Mapping

from imgbuild.inputs.rust.cargo import GitCrates

HOME = "/deps/cargo"
ENVIRONMENT = {
    "CARGO_HOME": HOME,
    "CARGO_NET_OFFLINE": "true",
    "CARGO_INCREMENTAL": "0",
}


def environment(env: Mapping[str, str]) -> dict[str, str]:
    """Return a build's environment, with Cargo offline and the pinned toolchain on the PATH."""
    return {**env, **ENVIRONMENT, "PATH": f"{HOME}/toolchain/bin:{env.get('PATH', '$PATH')}"}


def config(git: GitCrates) -> str:
    """Return Cargo's settings, which replace each source of crates with a local folder."""
    tables = {"crates-io": {"replace-with": "locked"}, "locked": {"directory": f"{HOME}/locked"}}
    for source in git:
        folder = f"locked-{source.key}"
        tables[source.key] = {"git": source.url, **dict(source.reference), "replace-with": folder}
        tables[folder] = {"directory": f"{HOME}/{folder}"}
    return "".join(
        f"[source.{name}]\n"
        + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for name, table in tables.items()
    )


def links(git: GitCrates) -> Iterator[str]:
    """Yield a line LINK TARGET for each crate from git.

    A crate is linked and not copied, since it may read files above it in its repository.
    """
    for source, places in git.items():
        for name, path in places.items():
            yield f"{HOME}/locked-{source.key}/{name} /deps/{source.dep}/{path}\n"
