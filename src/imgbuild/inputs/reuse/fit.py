"""Checks that a published wheel is of the reference, and fits the image's packages and GPU."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from packaging.version import Version

from imgbuild.core.display import plural, some
from imgbuild.core.doubts import Doubt
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.hashing import digest
from imgbuild.cuda import elf
from imgbuild.cuda.arch import Arch
from imgbuild.cuda.verdict import Binary, refused_in_wheel
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.python.project.requirement import Requirement, parse_requirement
from imgbuild.inputs.python.solving.target import Target
from imgbuild.inputs.reuse.contents import Contents
from imgbuild.inputs.reuse.wheel import FIRST_PTX, version_of_tag
from imgbuild.recipe.lock import FilePin, ReferencePin
from imgbuild.recipe.release import Release

_CUDA_RUNTIME = re.compile(r"lib(?:cudart|nvrtc)\.so\.(\d+)")


@dataclass(frozen=True)
class Fit:
    """The checks of one source's published wheel."""

    release: Release
    name: str
    wheel: FilePin
    contents: Contents

    @property
    def gpu(self) -> Arch:
        return Arch.parse(self.release.cuda_arch)

    def check_commit(
        self, pin: ReferencePin, tree: Tree, fixed_version: str | None, findings: Findings
    ) -> None:
        """Raise a doubt if the wheel names another commit or version, or has other files.

        `fixed_version` is the version that the reference's tree states, if any.
        """
        others = [commit for commit in self.contents.commits if not pin.commit.startswith(commit)]
        evidence = [f"it names the commit {commit}" for commit in others]
        tagged = version_of_tag(pin.ref or "")
        for version in filter(None, dict.fromkeys((tagged, fixed_version))):
            if Version(Version(version).public) != Version(Version(self.wheel.version).public):
                evidence.append(f"that has the version {version}")
        # A bump moves `ref`, and must not take a named wheel along to a new commit.
        settings = self.release.builds[self.name].reuse
        if not (tagged or (settings and settings.built_from)):
            evidence.append("nothing ties it to that ref")
        differing = self._differing_files(tree)
        if differing:
            evidence.append(f"it differs in {plural(len(differing), 'file')}: {some(differing, 3)}")
        if not evidence:
            return
        built_from = pin.ref or pin.commit
        detail = f"{self.wheel.file} may not be built from {built_from}: {', and '.join(evidence)}"
        case = digest(self.wheel.sha256, built_from, differing)[:8]
        doubt = Doubt("wheel-commit", f"{self.name}@{case}")
        advice = "Give its full commit in 'reuse.built_from'."
        findings.doubt(doubt, Subject(self.name, "reuse"), detail, advice)

    def check_torch(
        self, toolchain: Mapping[str, FilePin], to_build: list[Requirement], findings: Findings
    ) -> None:
        """Raise a doubt if the wheel links torch, and nothing says for which version."""
        torch = toolchain.get("torch")
        if not (torch and any(name.startswith(("libtorch", "libc10")) for name in self._needed)):
            return
        major, minor = Version(torch.version).release[:2]
        neighbours = (f"{major}.{minor + 1}.0", f"{major}.{max(minor - 1, 0)}.99")
        bounds = [need for need in self._requirements(to_build) if need.name == "torch"]
        if not all(any(not need.allows(other) for need in bounds) for other in neighbours):
            detail = (
                f"{self.wheel.file} links torch, and does not say that it is for {torch.version}"
            )
            doubt = Doubt("wheel-torch", f"{self.name}@{torch.version}")
            findings.doubt(doubt, Subject(self.name, "reuse"), detail)

    def conflicts(
        self, toolchain: Mapping[str, FilePin], to_build: list[Requirement]
    ) -> Iterator[str]:
        """Yield each way in which the whole wheel does not fit the image.

        `toolchain` has the packages of our build, and `to_build` what the reference's requires.
        """
        libraries = self.contents.libraries.values()
        if not libraries:
            yield "it has no library"
        if any(one.machine != elf.MACHINES[self.release.platform] for one in libraries):
            yield f"its libraries are not for {self.release.platform}"
        for need in self._requirements(to_build):
            pin = toolchain.get(need.name)
            if pin and not pin.file.endswith("-none-any.whl") and not need.allows(pin.version):
                yield f"it is for {need.requirement}, and the lock has {pin.version}"
        runtimes = (pin for n, pin in toolchain.items() if n.startswith("nvidia-cuda-runtime"))
        locked = {str(Version(pin.version).major) for pin in runtimes}
        needed = {match[1] for match in map(_CUDA_RUNTIME.fullmatch, self._needed) if match}
        if locked and (others := needed - locked):
            yield f"it is for CUDA {min(others)}, and the lock has {min(locked)}"
        with_cuda = [binary for binary in self._binaries if binary.units]
        if with_cuda and not any(binary.runs_on(self.gpu) for binary in with_cuda):
            targets = sorted({t for one in with_cuda for unit in one.units for t in unit.targets()})
            yield f"it has no code for {self.gpu}, only {some(targets, 6)}"

    def obstacles(self) -> dict[str, str]:
        """Return why each of some libraries cannot be used on this GPU."""
        refused = [*refused_in_wheel(self.gpu, self._binaries)]
        obstacles = {}
        for binary in self._binaries:
            if binary.units and not binary.runs_on(self.gpu):
                obstacles[binary.path] = f"the wheel's copy has no code for {self.gpu}"
            elif any(problem.startswith(f"{binary.path}: ") for problem in refused):
                obstacles[binary.path] = f"the wheel's copy lacks some kernels for {self.gpu}"
            elif 0 < self.ptx_version(binary.path) < FIRST_PTX:
                obstacles[binary.path] = "the wheel's PTX is from before CUDA 13"
        return obstacles

    def ptx_version(self, library: str) -> int:
        """Return the newest version of the PTX that must be assembled, or 0 if none must."""
        units = self.contents.libraries[library].units if self.release.toolchain.retarget else ()
        return max((u.ptx_version for u in units if u.fit(self.gpu) == "ptx_only"), default=0)

    def _differing_files(self, tree: Tree) -> list[str]:
        """Return the wheel's files that the tree has with other content, in whichever folder."""
        blobs = self.contents.blobs
        in_tree = defaultdict(set)
        for path, entry in tree.entries.items():
            parts = path.split("/") if entry.is_file else []
            for end in ("/".join(parts[start:]) for start in range(len(parts))):
                if end in blobs:
                    in_tree[end].add(entry.blob)
        return sorted(path for path in in_tree if blobs[path] not in in_tree[path])

    @property
    def _needed(self) -> set[str]:
        return {name for library in self.contents.libraries.values() for name in library.needed}

    @property
    def _binaries(self) -> list[Binary]:
        excused = self.release.builds[self.name].excused.targets
        libraries = self.contents.libraries.items()
        return [Binary(path, one.units, excused, self.wheel.file) for path, one in libraries]

    def _requirements(self, to_build: list[Requirement]) -> list[Requirement]:
        """Return what the wheel requires. A local version such as +torch2.8 counts too."""
        labels = re.findall(r"torch(\d+\.\d+)", Version(self.wheel.version).local or "")
        lines = [*self.contents.requires, *(f"torch=={label}.*" for label in labels)]
        wanted = [*(parse_requirement(line, self.wheel.file) for line in lines), *to_build]
        return list(filter(Target.of(self.release).needs, wanted))
