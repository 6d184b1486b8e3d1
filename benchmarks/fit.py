"""`bump --fit` over a thousand commits, against trying each of them."""

import json
import random
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import Run, fresh, imgbuild, median, repeated, report, write_yaml
from imgbuild.core.hashing import sha256
from scripts.lib.repository import ENVIRONMENT, Repository

FILES, COMMITS, PATCHES, LINES = 7000, 1000, 20, 400
# For some patches, the commits on which upstream has other text. Three later fit again.
BROKEN = {3: range(40, 90), 7: range(100, 230), 11: range(300, 700), 15: range(650, COMMITS + 1)}
NEWEST_FIT = 299
# With a digest, a base needs no engine.
UNUSED_BASE = f"localhost:1/base@sha256:{sha256(b'base')}"


def fit() -> None:
    for busy, case in ((0.05, "one commit in twenty"), (1.0, "every commit")):
        home = fresh("fit")
        commits = _history(home, busy)
        runs = repeated(lambda: _bump(home, commits))  # noqa: B023
        # Each try costs a `check`, which runs once here.
        one = imgbuild("-C", home, "check", "./r.yaml", env={"IMGBUILD_STORE": str(home / "store")})
        tries = COMMITS - NEWEST_FIT + 1
        note = f"A patched file changes in {case}. Baseline: {tries} times one `check`"
        baseline = replace(one, seconds=median([one]) * tries)
        report(f"`bump --fit`, {COMMITS:,} commits, {PATCHES} patches", runs, [baseline], note)


def _bump(home: Path, commits: list[str]) -> Run:
    """Bump from the first commit with an empty store, and check where it stops."""
    patches = [f"{number}.diff" for number in range(PATCHES)]
    source = {"url": str(home / "app"), "ref": "main", "commit": commits[0], "patches": patches}
    release = {"name": "x", "base": UNUSED_BASE, "sources": {"app": source}}
    write_yaml(home / "r.yaml", release | {"accept": {"unused-source": ["app"]}})
    (home / "versions/r.lock.json").unlink(missing_ok=True)
    env = {"IMGBUILD_STORE": str(fresh("fit/store"))}
    imgbuild("-C", home, "lock", "./r.yaml", env=env)
    ran = imgbuild("-C", home, "bump", "./r.yaml", "app", "--fit", "--json", env=env)
    result = json.loads(ran.out)
    blocked = (result["blocked"]["commit"], result["blocked"]["findings"][0]["subject"])
    if (len(result["gained"]), blocked) != (NEWEST_FIT, (commits[NEWEST_FIT + 1], "app patch 11")):
        sys.exit(f"--fit stopped at the wrong commit: {blocked}")
    return ran


def _history(home: Path, busy: float) -> list[str]:
    """Write the patches and upstream's commits, and return those, the oldest first.

    Each patched file changes in the share `busy` of the commits, away from its patch.
    """
    rng = random.Random(0)
    app = Repository(home / "app")
    edits: list[dict[int, str]] = [{} for _ in range(PATCHES)]
    stream = [
        _commit({_path(n): _text(n, {}) if n < PATCHES else f"x = {n}\n" for n in range(FILES)})
    ]
    for commit in range(1, COMMITS + 1):
        files = {_path(n): f"x = {commit}\n" for n in rng.sample(range(PATCHES, FILES), 5)}
        for number, lines in enumerate(edits):
            if rng.random() < busy:
                lines[rng.randrange(20, LINES)] = f"changed_{commit} = True\n"
            was = dict(lines)
            lines.pop(10, None)
            lines |= {10: "rewritten = True\n"} if commit in BROKEN.get(number, ()) else {}
            if lines or was:
                files[_path(number)] = _text(number, lines)
        stream.append(_commit(files))
    command = ["git", "fast-import", "--quiet"]
    subprocess.run(
        command, input="".join(stream), text=True, cwd=app.path, env=ENVIRONMENT, check=True
    )
    commits = app.git("rev-list", "--reverse", "main").split()
    app.git("checkout", "--quiet", "--force", commits[0])
    for number in range(PATCHES):
        app.write(_path(number), _text(number, {10: "patched = True\n"}).encode())
        (home / f"{number}.diff").write_text(app.git("diff", "--", _path(number)) + "\n")
    app.git("checkout", "--quiet", "--force", "main")
    return commits


def _path(number: int) -> str:
    return f"pkg/{number % 50}/m{number}.py"


def _text(number: int, edits: Mapping[int, str]) -> str:
    return "".join(edits.get(n, f"value_{number}_{n} = {n}\n") for n in range(LINES))


def _commit(files: Mapping[str, str]) -> str:
    """Return a commit in the form that `git fast-import` reads."""
    changes = (f"M 644 inline {path}\ndata {len(text)}\n{text}" for path, text in files.items())
    return (
        f"commit refs/heads/main\ncommitter imgbuild <> 0 +0000\ndata 7\nChange\n{''.join(changes)}"
    )
