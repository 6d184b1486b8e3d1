"""Put the rehearsal's sources into git: remotes.py DOWNLOADS FOLDER. Writes FOLDER/pins.yaml."""

import re
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import yaml

from scripts.lib.repository import Repository
from scripts.rehearsal import stand_ins

SOURCES = {"vllm": "0.28.0", "b12x": "1.3.0", "lmcache": "0.5.5"}


def point_at_stand_ins(vllm: Repository, pins: dict[str, dict[str, str]]) -> None:
    """Replace the one commit hash in each CMake file. The projects pinned by tag need no edit."""
    for name in pins.keys() - stand_ins.TAGS.keys():
        file = vllm.path / "cmake/external_projects" / f"{name.replace('-', '_')}.cmake"
        text, count = re.subn(
            r'(?<=TAG )("?)[0-9a-f]{40}', rf"\g<1>{pins[name]['commit']}", file.read_text()
        )
        if count != 1:
            sys.exit(f"{file} holds {count} pins where one was expected")
        file.write_text(text)


def patch_from_cmake(vllm: Repository) -> None:
    """As the fork's r28 does with FlashKDA. The stand-in does not compile without the patch."""
    shutil.copytree(stand_ins.OURS / "vllm", vllm.path, dirs_exist_ok=True)
    file = vllm.path / "cmake/external_projects/flashkda.cmake"
    last = "    GIT_SUBMODULES cutlass\n"
    command = "    PATCH_COMMAND git apply ${CMAKE_CURRENT_LIST_DIR}/../patches/flashkda.patch\n"
    file.write_text(file.read_text().replace(last, last + command))


def main(downloads: Path, folder: Path) -> None:
    def wheel(pattern: str) -> ZipFile:
        return ZipFile(next(downloads.glob(f"*/{pattern}.whl")))

    deps = stand_ins.make(folder, wheel("vllm-0.28.0-*x86_64"), wheel("flashinfer_python-*"))
    sources: dict[str, dict[str, object]] = {}
    for name, version in SOURCES.items():
        repo = Repository(folder / name)
        repo.unpack_sdist(next(downloads.glob(f"*/{name}-{version}.tar.gz")))
        if name == "vllm":
            point_at_stand_ins(repo, deps)
            patch_from_cmake(repo)
        repo.commit(f"{name} {version}")
        sources[name] = {**repo.pin(), "ref": None}
    sources["vllm"]["deps"] = deps
    pins = {"extends": "versions/r27", "sources": sources}
    (folder / "pins.yaml").write_text(yaml.safe_dump(pins, sort_keys=False))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
