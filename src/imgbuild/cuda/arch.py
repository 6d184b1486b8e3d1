"""Which device code runs on which GPU."""

import re
from typing import NamedTuple

_SPELLINGS = re.compile(r"(?:sm_?|compute_)?([1-9][0-9]?)\.?([0-9])([af]?)")


class Arch(NamedTuple):
    major: int
    minor: int
    suffix: str = ""  # "a" binds code to this one GPU, and "f" to its family.

    @classmethod
    def parse(cls, text: str) -> "Arch":
        """Read 12.1a, 12.1, 121 or sm_121a."""
        found = _SPELLINGS.fullmatch(text.strip().lower())
        if not found or int(found[1]) < 3:
            raise ValueError(f"'{text}' is not one CUDA architecture, such as 12.1a or sm_121a")
        return cls(int(found[1]), int(found[2]), found[3])

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}"

    @property
    def code(self) -> str:
        """As nvcc spells it after `sm_`."""
        return f"{self.major}{self.minor}{self.suffix}"

    def runs_on(self, gpu: "Arch") -> bool:
        """Whether machine code for this architecture runs on the GPU."""
        if self.suffix == "a":
            return self[:2] == gpu[:2]
        return self.major == gpu.major and self.minor <= gpu.minor

    def is_meant_for(self, gpu: "Arch") -> bool:
        """Whether the GPU is this very architecture, or with `f` a later one of its family."""
        return self.runs_on(gpu) if self.suffix == "f" else self[:2] == gpu[:2]

    def is_exactly(self, target: "Arch") -> bool:
        """Whether this code is for the target itself. A target with no suffix matches any."""
        return self == target or (not target.suffix and self[:2] == target[:2])

    def compiles_for(self, gpu: "Arch") -> bool:
        """Whether the driver can compile PTX of this architecture for the GPU."""
        return self.runs_on(gpu) if self.suffix else self[:2] <= gpu[:2]
