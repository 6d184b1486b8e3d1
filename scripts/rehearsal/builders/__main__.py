"""python -m scripts.rehearsal.builders DOWNLOADS WORKSPACE [RELEASE]..."""

import shutil
import subprocess
import sys
from pathlib import Path

from scripts.lib.repository import Repository

HERE = Path(__file__).parent
EXPECTED_STATUS = {"libraries": 0, "sglang": 0, "tiles": 3}  # The last has a gate for the GPU.
# FlashInfer compiles a module itself, in silence, if it does not accept the one that we built.
LOAD_NORM = (
    "from flashinfer.jit.norm import gen_norm_module as norm\n"
    "assert norm().is_aot\n"
    "print('FlashInfer loads our', norm().build_and_load())"
)


def flashinfer(downloads: Path, path: Path) -> None:
    repository = Repository(path)
    repository.unpack_sdist(next(downloads.glob("*/flashinfer_python-0.7.6.post1.tar.gz")))
    (path / "flashinfer/_build_meta.py").unlink()
    shutil.rmtree(path / "flashinfer/data", ignore_errors=True)
    repository.write("version.txt", b"0.7.6.post1\n")
    for folder in HERE.glob("flashinfer-jit-cache*"):
        shutil.copytree(folder, path / folder.name)
    repository.git("tag", "v0.7.6.post1", repository.commit("FlashInfer"))


def nccl(downloads: Path, path: Path) -> None:
    repository = Repository(path)
    repository.unpack_sdist(next(downloads.glob("*/nvidia-nccl_2.29.7-1.orig.tar.gz")))
    repository.git("tag", "v2.29.7-1", repository.commit("NCCL"))


def sglang(downloads: Path, path: Path) -> None:
    """Its source distribution is its repository's folder python/."""
    Repository(path / "python").unpack_sdist(next(downloads.glob("*/sglang-0.5.9.tar.gz")))
    shutil.rmtree(path / "python/.git")
    repository = Repository(path)
    repository.git("tag", "v0.5.9", repository.commit("SGLang"))


def make_sglang_base(downloads: Path) -> None:
    wheel = next(downloads.glob("*/sglang-0.5.19-*.whl"))
    options = ["--quiet", "--network=host", "--tag=localhost/imgbuild-sglang:wheel"]
    build = ["docker", "buildx", "build", *options, f"--file={HERE / 'Dockerfile'}"]
    subprocess.run([*build, wheel.parent], check=True)


def main(downloads: Path, workspace: Path, releases: list[str]) -> None:
    shutil.copytree(HERE / "versions", workspace / "versions", dirs_exist_ok=True)
    for make in (flashinfer, nccl, sglang):
        if not any((path := workspace / "remotes" / make.__name__).glob(".git/refs/tags/*")):
            shutil.rmtree(path, ignore_errors=True)
            make(downloads, path)
    for release in releases or EXPECTED_STATUS:
        if release == "tiles":
            make_sglang_base(downloads)
        build = ["imgbuild", "-C", str(workspace), "build", release]
        status = subprocess.call([HERE.parent / "measure.sh", *build])
        if status != EXPECTED_STATUS[release]:
            sys.exit(f"rehearse: error: {release} exited with status {status}")
        if release == "libraries":
            run = ["docker", "run", "--rm", "--network=none", "--entrypoint=python"]
            run += ["--env=FLASHINFER_CUDA_ARCH_LIST=12.1a", "localhost/rehearsal:libraries"]
            subprocess.run([*run, "-c", LOAD_NORM], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
