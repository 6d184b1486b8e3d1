"""Ten times the files, patches and packages, locked from an empty store."""

import zipfile
from pathlib import Path

from benchmarks.measure import BASE, Run, fresh, imgbuild, median, repeated, report, write_yaml
from scripts.lib.repository import Repository


def scale() -> None:
    small = {"files": 1000, "patches": 10, "packages": 30}
    before = median(_lock(**small, as_diffs=False))
    for what, count in small.items():
        runs = _lock(**small | {what: 10 * count}, as_diffs=False)
        note = f"{median(runs) / before:.1f} times the time for {count:,}"
        report(f"`lock` with {10 * count:,} {what}", runs, note=note)
    diffs = _lock(files=7000, patches=200, packages=0, as_diffs=True)
    report("`lock` with 200 diffs on 7,000 files", diffs)


def _lock(files: int, patches: int, packages: int, as_diffs: bool) -> list[Run]:
    home = fresh("scale")
    app = Repository(home / "app")
    for number in range(files):
        app.write(f"pkg/{number % 50}/m{number}.py", b"x = %d\n" % number)
    app.commit("Add files")
    patch_files = [_write_patch(home, number, as_diffs) for number in range(patches)]
    names = [f"p{number}" for number in range(packages)]
    for name in (*names, "uv"):
        _publish(home / "index" / name, name)
    source = app.pin() | {"patches": patch_files}
    release = {"name": "x", "base": BASE, "sources": {"app": source}}
    release |= {"accept": {"unused-source": ["app"]}}  # It is only locked, never built.
    write_yaml(home / "r.yaml", release | {"python": {"version": "3.11", "packages": names}})

    def lock() -> Run:
        (home / "versions/r.lock.json").unlink(missing_ok=True)
        env = {
            "IMGBUILD_STORE": str(fresh("scale-store")),
            "UV_DEFAULT_INDEX": (home / "index").as_uri(),
        }
        return imgbuild("-C", home, "lock", "./r.yaml", env=env)

    return repeated(lock)


def _write_patch(home: Path, number: int, as_diff: bool) -> str:
    """Write a patch that changes one file, and return its name."""
    file = f"pkg/{number % 50}/m{number}.py"
    if as_diff:
        diff = f"--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-x = {number}\n+y = {number}\n"
        (home / f"{number}.diff").write_text(diff)
        return f"{number}.diff"
    write_yaml(
        home / f"{number}.yaml", {"edits": [{"file": file, "find": "x =", "replace": "y ="}]}
    )
    return f"{number}.yaml"


def _publish(folder: Path, name: str) -> None:
    folder.mkdir(parents=True)
    file = f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(folder / file, "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", metadata)
    (folder / "index.html").write_text(f'<a href="{file}">{file}</a>')
