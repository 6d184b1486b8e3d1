"""Turns the PTX-only units of a linked library into machine code, in their old places.

  assemble.py TOOLS CACHE ARCH LIBRARY...

TOOLS is a folder with ptxas, fatbinary and cuobjdump. They only read and write files, so the
libraries may be for any processor.
"""

import hashlib
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from imgbuild_compiler.gpu_code import CannotRetarget, Code, choose_code

from imgbuild.cuda import fatbin
from imgbuild.cuda.arch import Arch

_EXTRACTED = re.compile(
    r"^Extracting PTX file and ptxas options +\d+: (.*\.ptx) -arch=sm_(\w+)(.*)"
)

# One such unit alone would take longer than all the others on a machine with many cores. Threads
# give the same code for a third more CPU time.
_SPLIT_FROM = 24 << 20


class Job(NamedTuple):
    library: Path
    number: int
    """The place of the unit among the library's, from 1."""
    unit: fatbin.Unit


class Assembler:
    """Assembles units for one GPU. The cache has each result under the hash of its PTX."""

    def __init__(self, tools: Path, cache: Path, gpu: Arch) -> None:
        self.tools = tools.absolute()
        self.cache = cache
        self.gpu = gpu
        self.used: set[Path] = set()
        """The entries of the cache that were read or written."""
        programs = ((tools / name).read_bytes() for name in ("ptxas", "fatbinary"))
        self._version = "".join(hashlib.sha256(program).hexdigest() for program in programs)
        cache.mkdir(parents=True, exist_ok=True)

    def retarget(self, libraries: Iterable[Path], processes: int) -> str:
        """Rewrite some libraries, and return a summary. It is empty if there was nothing to do."""
        jobs = [job for library in libraries for job in self._jobs(library)]
        jobs.sort(key=lambda job: -job.unit.size)  # So that no long one is left for the end.
        results: Counter[str] = Counter()
        done, total = 0, sum(job.unit.size for job in jobs)
        with ThreadPoolExecutor(processes) as pool:
            futures = {pool.submit(self._rewrite, job): job for job in jobs}
            try:
                for future in as_completed(futures):
                    results[future.result()] += 1
                    done += futures[future].unit.size
                    print(f"[{100 * done // total}%] of the PTX-only units", flush=True)
            finally:
                pool.shutdown(cancel_futures=True)  # After an error, start no further unit.
        if not jobs:
            return ""
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        summary = (
            f"{results['assembled']} assembled in {usage.ru_utime + usage.ru_stime:.0f}s of CPU"
        )
        return (
            f"PTX-only units: {summary}, {results['cached']} from the cache, {results['left']} left"
        )

    def _jobs(self, library: Path) -> list[Job]:
        with library.open("rb") as file:
            units = enumerate(fatbin.units(file), 1)
        # The driver never sees relocatable code, which is there for a later link.
        wanted = ((n, u) for n, u in units if u.fit(self.gpu) == "ptx_only" and not u.relocatable)
        return [Job(library, number, unit) for number, unit in wanted]

    def _rewrite(self, job: Job) -> str:
        """Replace one unit, and return "assembled", "cached" or "left"."""
        with job.library.open("r+b") as file, tempfile.TemporaryDirectory() as folder:
            file.seek(job.unit.offset)
            Path(folder, "unit.fatbin").write_bytes(file.read(job.unit.size))
            try:
                code, is_cached = self._machine_code(job.unit, Path(folder))
                if len(code) > job.unit.size:
                    raise CannotRetarget("its machine code is larger than its place")
            except CannotRetarget as reason:
                unit = f"unit {job.number} of {job.library.name}"
                print(f"imgbuild: warning: GATED_LATER: {unit} stays PTX only, since {reason}")
                return "left"
            except subprocess.CalledProcessError as error:
                unit = f"unit {job.number} of {job.library}"
                sys.exit(f"{error.output}\nerror: {Path(error.cmd[0]).name} refuses {unit}")
            file.seek(job.unit.offset)
            file.write(code.ljust(job.unit.size, b"\0"))
        return "cached" if is_cached else "assembled"

    def _machine_code(self, unit: fatbin.Unit, folder: Path) -> tuple[bytes, bool]:
        """Return the new form of the unit in a folder, and whether the cache had it."""
        codes = [Code("ptx", arch.code, arch.code) for arch in unit.ptx]
        [(real, virtual)] = choose_code(codes, 10 * self.gpu.major + self.gpu.minor)
        listing = self._run(folder, "cuobjdump", "--extract-ptx", "all", "unit.fatbin")
        extracted = filter(None, map(_EXTRACTED.match, listing.splitlines()))
        chosen = [match for match in extracted if match[2] == virtual]
        if len(chosen) != 1:
            raise CannotRetarget(f"it has {len(chosen)} pieces of PTX for compute_{virtual}")
        # The driver would use these options too, such as --fmad false.
        options = [f"-arch=sm_{real}", *chosen[0][3].split()]
        ptx = (folder / chosen[0][1]).rename(folder / "unit.ptx").read_bytes()
        if len(ptx) >= _SPLIT_FROM:
            options.append("--split-compile=8")  # A fixed number, since it goes into the output.

        key = hashlib.sha256(repr([self._version, options]).encode() + ptx).hexdigest()
        entry = self.cache / key
        self.used.add(entry)
        if code := _read_entry(entry):
            return code, True
        self._run(folder, "ptxas", *options, "unit.ptx", "-o", "unit.cubin")
        packing = ["-64", "--compress-all", "--compress-mode=size", "--create=new.fatbin"]
        self._run(folder, "fatbinary", *packing, f"--image3=kind=elf,sm={real},file=unit.cubin")
        code = (folder / "new.fatbin").read_bytes()
        entry.write_bytes(hashlib.sha256(code).digest() + code)
        return code, False

    def _run(self, folder: Path, program: str, *arguments: str) -> str:
        # An empty environment, since ptxas takes further options from variables.
        command = [str(self.tools / program), *arguments]
        return subprocess.check_output(
            command, cwd=folder, env={}, stderr=subprocess.STDOUT, text=True
        )


def _read_entry(entry: Path) -> bytes:
    """Return the code in an entry of the cache, or nothing if it is missing or damaged."""
    content = entry.read_bytes() if entry.exists() else b""
    return content[32:] if hashlib.sha256(content[32:]).digest() == content[:32] else b""


if __name__ == "__main__":
    tools, cache, arch, *libraries = sys.argv[1:]
    assembler = Assembler(Path(tools), Path(cache), Arch.parse(arch))
    print(assembler.retarget(map(Path, libraries), len(os.sched_getaffinity(0))))
