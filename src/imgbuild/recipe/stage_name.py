"""The names of a Dockerfile's stages, such as `vllm.native`.

Users type them in `imgbuild shell` and write them in their templates, and locks hold `sdist.NAME`.
"""

import re
from enum import StrEnum

_SDIST = "sdist."


class Part(StrEnum):
    """What a stage does for its owner, which is a source or a source distribution."""

    NATIVE = "native"
    """Compiles."""
    DRY_RUN = "dry-run"
    SHARE = "share"
    """Compiles one worker's share of the CUDA files."""
    REFERENCE = "reference"
    """The dry run of the commit that a published wheel was built from."""
    PYTHON = "python"
    PATCHED = "patched"
    DOWNLOADS = "downloads"
    NEEDS = "needs"
    TOOLCHAIN = "toolchain"
    SAVE = "save"
    """Packs the output of a compile as an artifact."""
    UNPACK = "unpack"
    """Unpacks an artifact, in place of the compile."""


def slug(name: str) -> str:
    """Return a name in a form that is safe as one dot-separated word of a stage's name."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


class StageName(str):
    """OWNER or OWNER.PART. It is a string, so templates can use it as it is."""

    @classmethod
    def of_source(cls, source: str) -> "StageName":
        return cls(slug(source))

    @classmethod
    def of_sdist(cls, package: str) -> "StageName":
        """Return the stage that builds a source distribution. It has no part."""
        return cls(_SDIST + package)

    @property
    def part(self) -> Part | None:
        """The last word, if it is a known part."""
        owner, _, last = self.rpartition(".")
        # In `sdist.toolchain`, the last word is the name of a package, and not a part.
        is_package = f"{owner}." == _SDIST and last != Part.NATIVE
        return Part(last) if owner and last in tuple(Part) and not is_package else None

    @property
    def owner(self) -> "StageName":
        """The name without its part."""
        return StageName(self.rpartition(".")[0]) if self.part else self

    def with_part(self, part: Part) -> "StageName":
        """Return another stage of the same owner."""
        return StageName(f"{self.owner}.{part}")

    @property
    def sdist(self) -> str | None:
        """The package, if this is the stage that builds its source distribution."""
        is_sdist = self.startswith(_SDIST) and self.count(".") == 1
        return self.removeprefix(_SDIST) if is_sdist else None

    @property
    def compiles(self) -> bool:
        """Whether it runs compilers. Such stages take turns, since they share one memory budget."""
        return bool(self.sdist) or self.part in (
            Part.NATIVE,
            Part.DRY_RUN,
            Part.SHARE,
            Part.REFERENCE,
        )
