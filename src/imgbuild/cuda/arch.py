"""Which device code runs on which GPU."""

import re
from itertools import product
from typing import NamedTuple

_SPELLINGS = re.compile(r"(?:sm_?|compute_)?([1-9][0-9]?)\.?([0-9])([af]?)")


class Arch(NamedTuple):
    major: int
    minor: int
    suffix: str = ""  # "a" binds code to this one GPU, and "f" to its family.

    @classmethod
    def parse(cls, text: str) -> "Arch":
        """Read 12.1a, 12.1, 121 or sm_121a."""
        match = _SPELLINGS.fullmatch(text.strip().lower())
        if not match or int(match[1]) < 3:
            raise ValueError(f"'{text}' is not one CUDA architecture, such as 12.1a or sm_121a")
        return cls(int(match[1]), int(match[2]), match[3])

    @classmethod
    def up_to(cls, gpu: "Arch") -> list["Arch"]:
        """Return every possible architecture up to the GPU's generation."""
        return [
            cls(*parts) for parts in product(range(3, gpu.major + 1), range(10), ("", "a", "f"))
        ]

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}"

    @property
    def code(self) -> str:
        """The name as nvcc spells it after `sm_`."""
        return f"{self.major}{self.minor}{self.suffix}"

    def runs_on(self, gpu: "Arch") -> bool:
        """Return whether machine code for this architecture runs on the GPU."""
        if self.suffix == "a":
            return self[:2] == gpu[:2]
        return self.major == gpu.major and self.minor <= gpu.minor

    def is_meant_for(self, gpu: "Arch") -> bool:
        """Return whether the GPU is this architecture, or with `f` a later one of its family."""
        return self.runs_on(gpu) if self.suffix == "f" else self[:2] == gpu[:2]

    def is_exactly(self, target: "Arch") -> bool:
        """Return whether this code is for the target. A target with no suffix takes any suffix."""
        return self == target or (not target.suffix and self[:2] == target[:2])

    def compiles_for(self, gpu: "Arch") -> bool:
        """Return whether the driver can compile PTX of this architecture for the GPU."""
        return self.runs_on(gpu) if self.suffix else self[:2] <= gpu[:2]
