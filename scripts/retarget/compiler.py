"""nvcc through the wrapper that a build uses."""

import shutil
import subprocess
import sys
from pathlib import Path

WRAPPER = Path(__file__).parents[2] / "build/lib/compiler/imgbuild_compiler/__main__.py"


class Compiler:
    def __init__(self, folder: Path, retarget_for: str | None) -> None:
        self.folder = folder
        self.nvcc = shutil.which("nvcc") or sys.exit("error: nvcc is not on the PATH")
        for name in ("seeds", "memos"):
            (folder / name).mkdir(parents=True)
        if retarget_for:
            (folder / "retarget").write_text(retarget_for)

    def run(self, output: str, *arguments: str | Path) -> Path:
        command = [sys.executable, "-I", str(WRAPPER), "call", str(self.folder), self.nvcc]
        subprocess.run([*command, *arguments, "-o", output], cwd=self.folder, check=True)
        return self.folder / output
