"""The gates' results, bound to the image's identity, their definitions and the GPU."""

from typing import Literal

from pydantic import Field

from imgbuild.core.errors import CheckFailed, MissingResource
from imgbuild.core.findings import exit_code
from imgbuild.recipe.model import Model

FORMAT = 1

State = Literal["pass", "fail", "error", "not-run"]
FAILURES = ("fail", "error")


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
    """It blocks the tag."""
    definition: str = ""
    """A digest of the gate's settings and its probe."""
    reused: bool = False
    """The gate did not run, since its result on this image was known."""
    measured: str | None = None
    """For a reused score or result of a GPU: when it was measured, and with which driver."""
    log: str | None = None
    report: str | None = None
    """The folder of the files that the gate wrote to $IMGBUILD_REPORTS."""
    reused_checks: int = 0
    """Always 0. It is a documented key of the JSON, and stored receipts have it."""
    scores: dict[str, float] = Field(default_factory=dict)
    """The numbers that the probe measured."""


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
