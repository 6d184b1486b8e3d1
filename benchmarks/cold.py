"""From nothing: the demo on a new engine, and a source with a long history."""

import os
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import yaml

from benchmarks.measure import CACHE, PROJECT, Run, fresh, imgbuild, repeated, report, run
from scripts.lib.repository import Repository

BASE = "localhost/imgbuild-debian:12"


def cold() -> None:
    """The lock is there, as it is in a user's repository. The engine and the store are empty."""
    workspace = fresh("cold")
    run(sys.executable, PROJECT / "examples/demo/make.py", workspace)
    gates = dict.fromkeys(("identity", "arch", "symbols", "imports", "units", "kernel"))
    (workspace / "versions/cold.yaml").write_text(
        yaml.safe_dump({"extends": "versions/demo", "gates": gates})
    )
    imgbuild("-C", workspace, "lock", "cold")

    def on_new_engine(work: Callable[[dict[str, str]], Run]) -> Run:
        home = fresh("cold-engine")
        host = re.findall(
            r"DOCKER_HOST=(\S+)", run(PROJECT / "scripts/private-engine", "start", home).out
        )[0]
        try:
            run("bash", "-c", f"docker save {BASE} | docker --host {host} load")
            return work(
                {
                    "DOCKER_HOST": host,
                    "IMGBUILD_STORE": f"{home}/store",
                    "UV_CACHE_DIR": f"{home}/uv",
                }
            )
        finally:
            run(PROJECT / "scripts/private-engine", "stop", home)
            shutil.rmtree(home)

    by_hand = (
        "docker",
        "buildx",
        "build",
        "--network=host",
        f"--file={PROJECT}/benchmarks/demo.Dockerfile",
        workspace,
    )
    ours = repeated(
        lambda: on_new_engine(
            lambda env: imgbuild("-C", workspace, "build", "cold", "--locked", env=env)
        )
    )
    report(
        "A cold build of the demo",
        ours,
        repeated(lambda: on_new_engine(lambda env: run(*by_hand, env=env))),
    )


def fetch() -> None:
    """A source of 8,000 commits, with four revisions of one submodule of 4,000."""
    home = CACHE / "benchmark/history"
    if not (home / "release.yaml").exists():
        library, app = (_history(fresh("history") / "library", 4000), _history(home / "app", 8000))
        for number in range(4):
            app.submodules[f"third_party/{number}"] = (
                "../library",
                library.git("rev-parse", f"main~{number * 300}"),
            )
        app.git("checkout", "--quiet", "--force", "main")
        app.commit("Add the submodules")
        source = app.pin() | {"url": f"file://{app.path}"}
        (home / "release.yaml").write_text(
            yaml.safe_dump({"name": "x", "base": BASE, "sources": {"app": source}})
        )
    target = CACHE / "benchmark/fetched"

    def megabytes() -> str:
        return f"{sum(path.stat().st_size for path in target.rglob('*.pack')) / 1e6:.0f} MB"

    ours = repeated(
        lambda: imgbuild(
            "-C", home, "check", "./release.yaml", env={"IMGBUILD_STORE": str(fresh("fetched"))}
        )
    )
    our_size = megabytes()
    clone = (
        "git",
        "-c",
        "protocol.file.allow=always",
        "clone",
        "--recursive",
        f"file://{home}/app",
    )
    theirs = repeated(lambda: run(*clone, fresh("fetched")))
    report("A cold fetch", ours, theirs, f"{our_size} against {megabytes()}")


def _history(path: Path, commits: int) -> Repository:
    """Each commit rewrites a few lines in three of 600 files."""
    repository, rng = Repository(path), random.Random(commits)
    files = [[rng.randbytes(24).hex() for _ in range(120)] for _ in range(600)]
    with subprocess.Popen(
        ["git", "fast-import", "--quiet"], cwd=path, stdin=subprocess.PIPE, text=True
    ) as git:
        assert git.stdin
        for number in range(commits):
            git.stdin.write(
                f"commit refs/heads/main\ncommitter imgbuild <> {number} +0000\ndata 0\n"
            )
            for index in rng.sample(range(len(files)), 3 if number else len(files)):
                start = rng.randrange(100)
                files[index][start : start + 20] = (rng.randbytes(24).hex() for _ in range(20))
                content = os.linesep.join(files[index])
                git.stdin.write(
                    f"M 644 inline src/{index % 20}/{index}.c\ndata {len(content)}\n{content}\n"
                )
    repository.git("repack", "-adfq")
    return repository
