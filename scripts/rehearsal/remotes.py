"""Put the rehearsal's sources into git: remotes.py r27|upstream DOWNLOADS FOLDER.

Writes FOLDER/pins.yaml, a release that builds from those repositories.
"""

import re
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import yaml

from scripts.lib.repository import Repository
from scripts.rehearsal import stand_ins

R27 = {"vllm": "0.28.0", "b12x": "1.3.0", "lmcache": "0.5.5"}
UPSTREAM = "0.36.0"
FLASHKDA_PATCH = stand_ins.OURS / "vllm/cmake/patches/flashkda.patch"

Pins = dict[str, dict[str, str]]


def point_at_stand_ins(vllm: Repository, repos: dict[str, Repository]) -> Pins:
    """Give each stand-in the tag that the tree asks for, or else write its commit into the tree."""
    pins = {}
    for name, repo in repos.items():
        own_file = f"cmake/external_projects/{name.replace('-', '_')}.cmake"
        file = vllm.path / ("CMakeLists.txt" if name == "cutlass" else own_file)
        if not file.exists():
            continue
        pins[name] = repo.pin()
        if tag := re.search(r'_(?:REVISION|TAG) "(v[\d.]+)"', file.read_text()):
            repo.git("tag", tag[1])
            continue
        text, count = re.subn(
            r'(?<=TAG )("?)[0-9a-f]{40}', rf"\g<1>{pins[name]['commit']}", file.read_text()
        )
        if count != 1:
            sys.exit(f"{file} holds {count} pins where one was expected")
        file.write_text(text)
    return pins


def patch_from_cmake(vllm: Repository) -> None:
    """As the fork's r28 does with FlashKDA. The stand-in does not compile without the patch."""
    shutil.copytree(stand_ins.OURS / "vllm", vllm.path, dirs_exist_ok=True)
    file = vllm.path / "cmake/external_projects/flashkda.cmake"
    last = "    GIT_SUBMODULES cutlass\n"
    command = "    PATCH_COMMAND git apply ${CMAKE_CURRENT_LIST_DIR}/../patches/flashkda.patch\n"
    file.write_text(file.read_text().replace(last, last + command))


def wheel(downloads: Path, pattern: str) -> ZipFile:
    return ZipFile(next(downloads.glob(f"*/{pattern}.whl")))


def unpacked(downloads: Path, folder: Path, name: str, version: str) -> Repository:
    repo = Repository(folder / name)
    repo.unpack_sdist(next(downloads.glob(f"*/{name}-{version}.tar.gz")))
    return repo


def r27(downloads: Path, folder: Path) -> dict[str, object]:
    published = wheel(downloads, f"vllm-{R27['vllm']}-*x86_64")
    cutlass = (wheel(downloads, "flashinfer_python-0.6.17-*"), "flashinfer/data/cutlass")
    repos = {name: unpacked(downloads, folder, name, version) for name, version in R27.items()}
    deps = point_at_stand_ins(repos["vllm"], stand_ins.make(folder, published, cutlass))
    patch_from_cmake(repos["vllm"])
    sources: dict[str, dict[str, object]] = {}
    for name, repo in repos.items():
        repo.commit(f"{name} {R27[name]}")
        sources[name] = {**repo.pin(), "ref": None}
    sources["vllm"]["deps"] = deps
    return {"extends": "versions/r27", "sources": sources}


def upstream(downloads: Path, folder: Path) -> dict[str, object]:
    """Only the URLs differ from a user's release."""
    published = wheel(downloads, f"vllm-{UPSTREAM}-*x86_64")
    cutlass = (published, f"{stand_ins.VENDORED}/fmha_sm100/cutlass")
    repos = stand_ins.make(folder, published, cutlass)
    repos["flashkda"].git("apply", str(FLASHKDA_PATCH))
    repos["flashkda"].commit("Take the patch that r27's rehearsal applies from CMake")
    vllm = unpacked(downloads, folder, "vllm", UPSTREAM)
    deps = {name: {"url": pin["url"]} for name, pin in point_at_stand_ins(vllm, repos).items()}
    vllm.commit(f"vllm {UPSTREAM}")
    vllm.git("tag", f"v{UPSTREAM}")
    source = {"url": str(vllm.path), "ref": f"v{UPSTREAM}", "deps": deps}
    return {"extends": "images/vllm", "sources": {"vllm": source}}


if __name__ == "__main__":
    kind, downloads, folder = sys.argv[1:]
    pins = {"r27": r27, "upstream": upstream}[kind](Path(downloads), Path(folder))
    Path(folder, "pins.yaml").write_text(yaml.safe_dump(pins, sort_keys=False))
