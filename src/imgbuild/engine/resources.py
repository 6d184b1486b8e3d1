"""A builder's cores, memory and disk, measured on the builder, since it may be remote."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from imgbuild.core.display import size
from imgbuild.core.errors import MissingResource
from imgbuild.engine.builder import Builder
from imgbuild.engine.client import Engine
from imgbuild.engine.errors import NotFound
from imgbuild.engine.options import csv_option
from imgbuild.engine.transport import last_line
from imgbuild.recipe.values import parse_size


@dataclass(frozen=True)
class Resources:
    cores: int
    free_memory: int
    total_memory: int
    free_disk: int


def measure(builder: Builder, base: str, platform: str, script: str, scratch: Path) -> Resources:
    """Run the measuring script on a builder. For a standalone one, `base` is a named context."""
    if not builder.name:
        options = ["--network=none", "--cgroupns=host", "--user=0"]
        result = builder.engine.run(base, ["bash", "-c", script], options)
        if not result.ok:
            raise MissingResource(f"{builder.engine} cannot run the base: {last_line(result.err)}")
        return Resources(*map(int, result.text.splitlines()[-1].split()))

    folder = scratch / "resources"
    folder.mkdir()
    (folder / "script").write_text(f"{script}\n# So that no cache answers: {os.urandom(8).hex()}\n")
    (folder / "Dockerfile").write_text(
        "FROM base AS resources\nUSER 0\n"
        "RUN --network=none --mount=source=script,target=/script bash /script >/answer\n"
        "FROM scratch\nCOPY --from=resources /answer /\n"
    )
    options = [f"--platform={platform}", csv_option("output", type="local", dest=folder)]
    builder.build(folder, options, {"base": base}, folder / "log")
    cores, free, total, disk = map(int, (folder / "answer").read_text().split())
    limit = parse_size(builder.memory_limit) if builder.memory_limit else total
    return Resources(cores, min(free, limit), min(total, limit), disk)


def largest_container(engine: Engine) -> str | None:
    """Return the name of the running container that uses most memory, and how much."""
    used = [(_memory_used(engine, c["Id"]), c["Name"].lstrip("/")) for c in engine.containers()]
    count, name = max(used, default=(0, ""))
    return f"{name} ({size(count)})" if count else None


def _memory_used(engine: Engine, container: str) -> int:
    """Return the memory use without reclaimable cache, as `docker stats` counts it."""
    with suppress(NotFound), engine.api("stats") as api:
        memory = api.stats(container, stream=False, one_shot=True)["memory_stats"]
        kinds = memory.get("stats", {})
        cache = kinds.get("total_inactive_file", kinds.get("inactive_file", 0))  # cgroup 1 or 2
        return int(memory.get("usage", 0) - cache)
    return 0
