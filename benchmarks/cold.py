"""From nothing: the demo on a new engine, and a source with a long history."""

import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import (
    BASE,
    CACHE,
    DEMO_GATES,
    PROJECT,
    Run,
    build_by_hand,
    fresh,
    imgbuild,
    new_engine,
    repeated,
    report,
    run,
    save_and_load,
    write_yaml,
)
from scripts.lib.repository import ENVIRONMENT, Repository


def cold() -> None:
    """The lock is there, as it is in a user's repository. The engine and the store are empty."""
    workspace = fresh("cold")
    run(sys.executable, PROJECT / "examples/demo/make.py", workspace)
    gates = dict.fromkeys(DEMO_GATES)
    write_yaml(workspace / "versions/cold.yaml", {"extends": "versions/demo", "gates": gates})
    imgbuild("-C", workspace, "lock", "cold")

    def from_nothing(work: Callable[..., Run]) -> Run:
        with new_engine() as host:
            save_and_load(BASE, host)
            store = fresh("cold-store")
            cache = fresh("cold-uv")
            env = {"DOCKER_HOST": host, "IMGBUILD_STORE": str(store), "UV_CACHE_DIR": str(cache)}
            return work(env=env)

    build = partial(imgbuild, "-C", workspace, "build", "cold", "--locked")
    by_hand = partial(build_by_hand, "demo", workspace)
    ours, theirs = (repeated(partial(from_nothing, work)) for work in (build, by_hand))
    report("A cold build of the demo", ours, theirs)


def fetch() -> None:
    """A source of 8,000 commits, with four revisions of one submodule of 4,000."""
    home = CACHE / "benchmark/history"
    if not (home / "release.yaml").exists():
        library = _history(fresh("history") / "library", 4000)
        app = _history(home / "app", 8000)
        for number in range(4):
            commit = library.git("rev-parse", f"main~{number * 300}")
            app.submodules[f"third_party/{number}"] = ("../library", commit)
        app.git("checkout", "--quiet", "--force", "main")
        app.commit("Add the submodules")
        source = app.pin() | {"url": f"file://{app.path}"}
        write_yaml(home / "release.yaml", {"name": "x", "base": BASE, "sources": {"app": source}})
    target = CACHE / "benchmark/fetched"

    def megabytes() -> str:
        return f"{sum(path.stat().st_size for path in target.rglob('*.pack')) / 1e6:.0f} MB"

    def check() -> Run:
        env = {"IMGBUILD_STORE": str(fresh("fetched"))}
        return imgbuild("-C", home, "check", "./release.yaml", env=env)

    ours = repeated(check)
    our_size = megabytes()
    clone = ("git", "-c", "protocol.file.allow=always", "clone", "--recursive")
    theirs = repeated(lambda: run(*clone, f"file://{home}/app", fresh("fetched")))
    report("A cold fetch", ours, theirs, f"{our_size} against {megabytes()}")


def _history(path: Path, commits: int) -> Repository:
    repository = Repository(path)
    script = "".join(_commits(commits))
    command = ["git", "fast-import", "--quiet"]
    subprocess.run(command, cwd=path, input=script, text=True, env=ENVIRONMENT, check=True)
    repository.git("repack", "-adfq")
    return repository


def _commits(count: int) -> Iterator[str]:
    """For `git fast-import`. Each commit rewrites a few lines in three of 600 files."""
    rng = random.Random(count)
    files = [[rng.randbytes(24).hex() for _ in range(120)] for _ in range(600)]
    for number in range(count):
        yield f"commit refs/heads/main\ncommitter imgbuild <> {number} +0000\ndata 0\n"
        for index in rng.sample(range(len(files)), 3 if number else len(files)):
            start = rng.randrange(100)
            files[index][start : start + 20] = (rng.randbytes(24).hex() for _ in range(20))
            content = "\n".join(files[index])
            yield f"M 644 inline src/{index % 20}/{index}.c\ndata {len(content)}\n{content}\n"
