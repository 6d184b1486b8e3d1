"""Replaces the stub libraries in /out with those of the published wheel.

take.py take SOURCE    runs after the wheel's build, and before the release's own commands
take.py check          runs last, and fails if any stub is left
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from zipfile import ZipFile

import wheels
from assemble import Assembler
from imgbuild_compiler.stubs import marks_in
from imgbuild_compiler.survey import changed_files, installed_files, is_binary

from imgbuild.cuda.arch import Arch

_ADVICE = "Remove 'build.reuse'."
_TOOLS = ("ptxas", "fatbinary", "cuobjdump")


def take(source: str) -> None:
    choice = json.loads(Path("/in/choice/choice.json").read_bytes())
    # The two runs have different stubs, so this finds a checksum of one, or a packed copy.
    if changed := changed_files(wheels.OUT, choice["plain_files"]):
        problem = f"{changed[0]} differs from the dry run's, so it may be made from a library"
        sys.exit(f"error: {problem}, which a reused one cannot replace. {_ADVICE}")

    wheel = next(Path("/in/published").glob("*/*.whl"))
    libraries = [wheels.in_layer(Path(name)) for name in choice["reused"]]
    _extract(wheel, libraries)
    if libraries:
        count = "1 library" if len(libraries) == 1 else f"{len(libraries)} libraries"
        print(f"imgbuild: note: {source}: {count} from {wheel.name}", flush=True)
    if assembler_wheels := [*Path("/in/assembler").glob("*/*.whl")]:
        _retarget(source, libraries, assembler_wheels)
    _update_records(libraries)

    _remove_stubs()
    binaries = {name for name, path in installed_files(wheels.OUT) if is_binary(path.read_bytes())}
    compiled = sorted(binaries.difference(choice["reused"]))
    origins = {"wheel": wheel.parent.name, "reused": choice["reused"], "compiled": compiled}
    record = wheels.OUT / "etc/imgbuild/reused" / f"{source}.json"
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(json.dumps(origins, sort_keys=True, indent=0))


def check() -> None:
    for name, path in installed_files(wheels.OUT):
        if marks_in(path.read_bytes()):
            sys.exit(f"error: {name} is made from units that were not compiled. {_ADVICE}")


def _extract(wheel: Path, libraries: list[Path]) -> None:
    site = wheels.in_layer(wheels.site(""))
    with ZipFile(wheel) as archive:
        for library in libraries:
            mode = library.stat().st_mode
            library.unlink()  # It may be a hard link.
            archive.extract(str(library.relative_to(site)), site)
            library.chmod(mode)


def _retarget(source: str, libraries: list[Path], assembler_wheels: list[Path]) -> None:
    """Assemble the PTX-only units, and leave the cache's entries for imgbuild's store to keep."""
    with tempfile.TemporaryDirectory() as tools:
        for wheel in assembler_wheels:
            with ZipFile(wheel) as archive:
                for member in archive.namelist():
                    if (program := Path(tools, Path(member).name)).name in _TOOLS:
                        program.write_bytes(archive.read(member))
                        program.chmod(0o755)
        gpu = Arch.parse(os.environ["TORCH_CUDA_ARCH_LIST"])
        assembler = Assembler(Path(tools), Path("/ccache/assembled"), gpu)
        if summary := assembler.retarget(libraries, int(os.environ["MAX_JOBS"])):
            print(f"imgbuild: note: {source}: {summary}")
    for entry in assembler.used:
        Path("/ccache.used/assembled").mkdir(parents=True, exist_ok=True)
        shutil.copy(entry, "/ccache.used/assembled")


def _update_records(libraries: list[Path]) -> None:
    site = wheels.in_layer(wheels.site(""))
    entries = {str(path.relative_to(site)): wheels.record_entry(path) for path in libraries}
    for info in site.glob("*.dist-info"):
        record = wheels.read_record(info)
        wheels.write_record(info, {path: entries.get(path, old) for path, old in record.items()})


def _remove_stubs() -> None:
    """Remove the stubs from the build's folders, so that no later command can use one."""
    epoch = int(os.environ["SOURCE_DATE_EPOCH"])
    for path in (
        path for top in ("/src", "/deps", tempfile.gettempdir()) for path in Path(top).rglob("*")
    ):
        is_new = path.is_file() and not path.is_symlink() and path.stat().st_mtime != epoch
        if is_new and marks_in(path.read_bytes()):
            path.unlink()


if __name__ == "__main__":
    take(sys.argv[2]) if sys.argv[1] == "take" else check()
