"""python -m scripts.rehearsal.builders DOWNLOADS WORKSPACE [RELEASE]..."""

import shutil
import subprocess
import sys
from pathlib import Path

from scripts.lib.repository import Repository

HERE = Path(__file__).parent
EXPECTED_STATUS = {"flashinfer": 0, "sglang": 0, "tiles": 3}  # The last has a gate for the GPU.


def flashinfer(downloads: Path, path: Path) -> None:
    repository = Repository(path)
    repository.unpack_sdist(next(downloads.glob("*/flashinfer_python-0.6.17.tar.gz")))
    (path / "flashinfer/_build_meta.py").unlink()
    shutil.rmtree(path / "flashinfer/data", ignore_errors=True)
    repository.write("version.txt", b"0.6.17\n")
    shutil.copytree(HERE / "flashinfer-jit-cache", path / "flashinfer-jit-cache")
    repository.git("tag", "v0.6.17", repository.commit("FlashInfer"))


def sglang(downloads: Path, path: Path) -> None:
    """Its source distribution is its repository's folder python/."""
    Repository(path / "python").unpack_sdist(next(downloads.glob("*/sglang-0.5.9.tar.gz")))
    shutil.rmtree(path / "python/.git")
    repository = Repository(path)
    repository.git("tag", "v0.5.9", repository.commit("SGLang"))


def main(downloads: Path, workspace: Path, releases: list[str]) -> None:
    shutil.copytree(HERE / "versions", workspace / "versions", dirs_exist_ok=True)
    for make in (flashinfer, sglang):
        if not any((path := workspace / "remotes" / make.__name__).glob(".git/refs/tags/*")):
            shutil.rmtree(path, ignore_errors=True)
            make(downloads, path)
    wheel = next(downloads.glob("*/sglang-0.5.19-*.whl"))
    options = ["--quiet", "--network=host", "--tag=localhost/imgbuild-sglang:wheel"]
    build = ["docker", "buildx", "build", *options, f"--file={HERE / 'Dockerfile'}"]
    subprocess.run([*build, wheel.parent], check=True)

    for release in releases or EXPECTED_STATUS:
        status = subprocess.call(["imgbuild", "-C", workspace, "build", release])
        if status != EXPECTED_STATUS[release]:
            sys.exit(f"rehearse: error: {release} exited with status {status}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
