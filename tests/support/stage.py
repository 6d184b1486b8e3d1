"""build/lib/compiler/compile.sh, run on this machine with the real gcc, nvcc and ccache."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

from support import cuda
from support.workspace import PROJECT


class Stage:
    """A source tree and a compiler cache. Each run starts afresh, as a compiling stage does."""

    def __init__(self, root):
        self.root = root
        self.tree = root / "tree"
        self.toolkit = root / "cuda"
        self.path = [root / "bin", self.toolkit / "bin", *os.environ["PATH"].split(os.pathsep)]
        for folder in (self.tree, root / "bin", root / "cache"):
            folder.mkdir()

    def add_toolkit(self):
        """A toolkit of links, with a copy of nvcc since that is wrapped in place."""
        shutil.copytree(cuda.TOOLKIT / "bin", self.toolkit / "bin", copy_function=os.symlink)
        shutil.copytree(cuda.TOOLKIT / "nvvm", self.toolkit / "nvvm", copy_function=os.symlink)
        for name in ("nvcc", "nvcc.profile"):
            (self.toolkit / "bin" / name).unlink()
        shutil.copy(cuda.TOOLKIT / "bin/nvcc", self.toolkit / "bin")
        (self.toolkit / "bin/nvcc.profile").write_text(cuda.LIGHTER_PROFILE)
        for name, target in {"include": "include", "lib": "lib", "lib64": "lib"}.items():
            (self.toolkit / name).symlink_to(cuda.TOOLKIT / target)

    def hide(self, pattern):
        """Leaves the programs that match off the PATH."""
        folder = self.root / "other-programs"
        folder.mkdir()
        for file in Path("/usr/bin").iterdir():
            if not file.match(pattern):
                (folder / file.name).symlink_to(file)
        self.path[2:] = [folder]

    def write(self, files):
        for name, text in files.items():
            path = self.tree / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            os.utime(path, (315532800, 315532800))

    def run(self, script, code=0, keep_state=False, **variables):
        if not keep_state:
            shutil.rmtree(self.root / "tmp", ignore_errors=True)
            (self.root / "tmp").mkdir()
        if not (self.toolkit / "bin/nvcc").exists():
            # The first nvcc on the PATH gets wrapped, which must never be this machine's own.
            (self.toolkit / "bin").mkdir(parents=True)
            (self.toolkit / "bin/nvcc").touch(0o755)
        environment = {
            "PATH": os.pathsep.join(map(str, self.path)),
            "TMPDIR": self.root / "tmp",
            "OUT": self.root / "out",
            "CUDA_HOME": self.toolkit,
            "LIBRARY_PATH": self.toolkit / "lib",
            "IMGBUILD_COMPILER_CACHE": self.root / "cache",
            "MAX_JOBS": "2",
            "SOURCE_DATE_EPOCH": "315532800",
            "TORCH_CUDA_ARCH_LIST": "12.1a",
        } | variables
        command = ["bash", PROJECT / "build/lib/compiler/compile.sh", "bash", "-ec", script]
        ran = subprocess.run(
            command, cwd=self.tree, env=environment, capture_output=True, text=True, check=False
        )
        assert ran.returncode == code, ran.stdout + ran.stderr
        lines = [line for line in ran.stdout.splitlines()[1:] if "imgbuild: unit: " not in line]
        units = [row.split("\t") for row in re.findall("imgbuild: unit: (.*)", ran.stdout)]
        counts = re.fullmatch(r"ccache: (\d+) compiled, (\d+) from the cache", "".join(lines[-1:]))
        compiled, cached = map(int, counts.groups()) if counts else (0, 0)
        out = "\n".join(lines[:-1] if counts else lines)
        return SimpleNamespace(out=out, compiled=compiled, cached=cached, units=units)

    def expect(self, script, out, *, compiled):
        ran = self.run(script)
        assert (ran.out, ran.compiled) == (out, compiled)
