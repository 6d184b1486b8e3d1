"""What the gates found, bound to the image's identity, the gates' definitions and the GPU."""

from typing import Literal

from imgbuild.errors import CheckFailed, MissingResource
from imgbuild.findings import exit_code
from imgbuild.recipe.model import Model

FORMAT = 1

State = Literal["pass", "fail", "error", "not-run"]


class Gpu(Model):
    name: str
    uuid: str
    capability: str
    driver: str
    """The kernel driver's version, and then the CUDA version that the container has."""


class Result(Model):
    gate: str
    state: State
    detail: str
    seconds: float = 0.0
    blocking: bool = False
    """It holds back the tag."""
    definition: str = ""
    """A digest of the gate's settings and its probe."""
    reused: bool = False
    log: str | None = None


class Receipt(Model):
    format: int = FORMAT
    release: str
    identity: str
    gpu: Gpu | None
    gates: tuple[Result, ...]

    @property
    def exit_code(self) -> int:
        states = (result.state for result in self.gates if result.blocking)
        return exit_code(
            (MissingResource if s == "not-run" else CheckFailed).exit_code for s in states
        )
