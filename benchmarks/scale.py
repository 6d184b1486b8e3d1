"""Ten times the files, patches and packages, locked from an empty store."""

import zipfile
from pathlib import Path

import yaml

from benchmarks.measure import Run, fresh, imgbuild, median, repeated, report
from scripts.lib.repository import Repository


def scale() -> None:
    small = {"files": 1000, "patches": 10, "packages": 30}
    before = median(_lock(**small))
    for what, count in small.items():
        runs = _lock(**small | {what: 10 * count})
        report(
            f"`lock` with {10 * count:,} {what}",
            runs,
            note=f"{median(runs) / before:.1f} times the time for {count:,}",
        )


def _lock(files: int, patches: int, packages: int) -> list[Run]:
    home = fresh("scale")
    app = Repository(home / "app")
    for number in range(files):
        app.write(f"pkg/{number % 50}/m{number}.py", b"x = %d\n" % number)
    app.commit("Add files")
    for number in range(patches):
        edit = {"file": f"pkg/{number % 50}/m{number}.py", "find": "x =", "replace": "y ="}
        (home / f"{number}.yaml").write_text(yaml.safe_dump({"edits": [edit]}))
    names = [f"p{number}" for number in range(packages)]
    for name in (*names, "uv"):
        _publish(home / "index" / name, name)
    source = app.pin() | {"patches": [f"{number}.yaml" for number in range(patches)]}
    release = {"name": "x", "base": "localhost/imgbuild-debian:12", "sources": {"app": source}}
    (home / "r.yaml").write_text(
        yaml.safe_dump(release | {"python": {"version": "3.11", "packages": names}})
    )

    def lock() -> Run:
        (home / "versions/r.lock.json").unlink(missing_ok=True)
        env = {
            "IMGBUILD_STORE": str(fresh("scale-store")),
            "UV_DEFAULT_INDEX": (home / "index").as_uri(),
        }
        return imgbuild("-C", home, "lock", "./r.yaml", env=env)

    return repeated(lock)


def _publish(folder: Path, name: str) -> None:
    folder.mkdir(parents=True)
    file = f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(folder / file, "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(
            f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        )
    (folder / "index.html").write_text(f'<a href="{file}">{file}</a>')
