"""The Python that packages are resolved for, which need not be this machine's."""

from dataclasses import dataclass
from functools import cached_property

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from imgbuild.core.errors import CheckFailed
from imgbuild.inputs.python.project.requirement import Requirement
from imgbuild.recipe.release import Release

MACHINES = {"linux/arm64": "aarch64", "linux/amd64": "x86_64"}
# The minor versions of glibc that uv has a manylinux platform for.
_KNOWN_TO_UV = (17, 28, *range(31, 41))
_OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class Target:
    """The Python version, glibc version and platform of the image."""

    python: str
    glibc: str
    platform: str

    @classmethod
    def of(cls, release: Release) -> "Target":
        assert release.python
        return cls(release.python.version, release.python.glibc, release.platform)

    @property
    def machine(self) -> str:
        return MACHINES[self.platform]

    @property
    def uv_platform(self) -> str:
        minor = max((known for known in _KNOWN_TO_UV if known <= self._glibc_minor), default=17)
        return f"{self.machine}-manylinux_2_{minor}"

    def needs(self, requirement: Requirement, extra: str = "") -> bool:
        """Return whether a requirement's marker holds on this target."""
        marker = requirement.requirement.marker
        try:
            return not marker or marker.evaluate(self._markers | {"extra": extra})
        except (ValueError, KeyError) as error:
            message = f"the marker of {requirement} cannot be evaluated: {error}"
            raise CheckFailed(message, "Patch that line.") from None

    def rank(self, filename: str) -> int | None:
        """Return how well a wheel fits, 0 being best, or None if it does not fit."""
        try:
            wheel_tags = parse_wheel_filename(filename)[3]
        except InvalidWheelFilename:
            return None
        return min((self._ranks[tag] for tag in wheel_tags if tag in self._ranks), default=None)

    @property
    def _glibc_minor(self) -> int:
        return int(self.glibc.partition(".")[2])

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        names = [
            name
            for minor in range(self._glibc_minor, 4, -1)
            for name in (f"manylinux_2_{minor}", _OLD_NAMES.get(minor))
        ]
        platforms = [f"{name}_{self.machine}" for name in (*names, "linux") if name]
        version = tuple(map(int, self.python.split(".")))
        interpreter = f"cp{self.python.replace('.', '')}"
        ordered = [
            *tags.cpython_tags(version, [interpreter], platforms),
            *tags.compatible_tags(version, interpreter, platforms),
        ]
        return {tag: rank for rank, tag in enumerate(ordered)}

    @cached_property
    def _markers(self) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "implementation_version": f"{self.python}.0",
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            # These describe the kernel, and would otherwise come from this machine.
            "platform_release": "0",
            "platform_version": "",
            "platform_system": "Linux",
            "python_full_version": f"{self.python}.0",
            "python_version": self.python,
            "sys_platform": "linux",
        }
