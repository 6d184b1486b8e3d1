"""The folder through which the processes of one stage share settings and results."""

import os
from pathlib import Path

from .process import Environment


class State:
    """Names each file of the folder. Settings are files, since some build tools clear variables."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

        # The scripts that stand in for compilers, and a link to the real compiler for each.
        self.shims = folder / "bin"
        self.real_compilers = folder / "real"
        # Links to the real ccache and to its folder. They exist only if ccache is installed.
        self.ccache = folder / "ccache"
        self.cache = folder / "cache"
        # A link to the stage's own output, since build tools hold back that of a compiler.
        self.stage_output = folder / "output"
        # Holds the GPU's architecture, if the release has `toolchain.retarget`.
        self.retarget = folder / "retarget"

        # One line for each unit that went through the cache: "compiled" or "cached".
        self.results = folder / "results"
        # Exists once a command has asked for this machine's own processor.
        self.native_cpu = folder / "native-cpu"
        self.seeds = folder / "seeds"
        self.memos = folder / "memos"

        # These exist only in a dry run. The first lists the CUDA files that were left out, and the
        # second has a line for each nvcc command: MARK, TARGETS and UNIT, with tabs.
        self.left_out = folder / "left-out"
        self.targets = folder / "targets"
        # These exist only for a source with `build.reuse`. In its dry runs, the folder gets a
        # record of each step, and the file lists the texts that differ from the wheel's build.
        self.steps = folder / "steps"
        self.own_texts = folder / "own-texts"
        # The marks of the units that must really be compiled, since the build uses them itself.
        self.real_units = folder / "real-units"
        # Exists once the build has run a stub, or looked into one.
        self.stub_used = folder / "stub-used"
        # In its compile, this lists the marks of the steps that only reused libraries need.
        self.not_needed = folder / "not-needed"
        # These exist only on a worker: who compiles which unit, and this worker's waiting units.
        self.share = folder / "share"
        self.queue = folder / "queue"

    @classmethod
    def create(cls, environment: Environment) -> "State":
        """Return the state of this stage. An earlier command of the stage may have made it."""
        state = cls(Path(temporary_folder(environment), "imgbuild-compilers"))
        for folder in (state.shims, state.real_compilers, state.seeds, state.memos):
            folder.mkdir(parents=True, exist_ok=True)
        return state

    def real_compiler(self, path: str) -> str:
        """Return the compiler that a shim stands in for. Any other path stands for itself."""
        folder, _, name = path.rpartition("/")
        if folder == str(self.shims) and (self.real_compilers / name).is_symlink():
            path = str((self.real_compilers / name).readlink())
        if name == "nvcc" and Path(f"{path}.real").exists():
            return f"{path}.real"
        return path


def temporary_folder(environment: Environment) -> str:
    return environment.get("TMPDIR") or "/tmp"


def append_line(path: Path, line: str) -> None:
    """Add a line in one write, so that lines of parallel compiles do not mix."""
    with path.open("ab", buffering=0) as file:
        file.write(os.fsencode(f"{line}\n"))
