"""The `gates` section of a release."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, FiniteFloat, JsonValue, WithJsonSchema, model_validator

from imgbuild.recipe.model import Model
from imgbuild.recipe.values import ImagePath, Line, Name, Seconds, Text, Variable, matching

_Margin = Annotated[
    str,
    AfterValidator(matching(r"\d+(\.\d+)?( ?%)?", "a margin, such as 2 or 5%")),
    WithJsonSchema({"type": ["string", "number"]}),
]
ServerUrl = Annotated[
    str,
    AfterValidator(matching(r"https?://[^\s/]+\S*", "a URL, such as http://spark-1:8000")),
    AfterValidator(lambda url: url.rstrip("/").removesuffix("/v1")),
]


class Limit(Model):
    """What one of a probe's numbers must be."""

    at_least: FiniteFloat | None = None
    """The lowest value that passes."""
    at_most: FiniteFloat | None = None
    """The highest value that passes."""
    baseline: Line | None = None
    """A release or image, whose number from the same gate this one is compared with."""
    max_drop: _Margin | None = None
    """How far it may be below the baseline's, as in `2` or `5%`."""
    max_rise: _Margin | None = None
    """How far it may be above the baseline's."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if bool(self.baseline) != bool(self.max_drop or self.max_rise):
            raise ValueError("'baseline' goes together with 'max_drop' or 'max_rise'")
        if not self.baseline and self.at_least is None and self.at_most is None:
            raise ValueError("give 'at_least', 'at_most' or 'baseline'")
        return self


class Cluster(Model):
    """The nodes that serve the image for a gate, and your own commands to start and stop that."""

    nodes: tuple[Line, ...] = Field(min_length=1)
    """Groups, ssh hosts, Docker contexts or URLs. `here` is this machine's engine."""
    start: str = Field(min_length=1)
    """A shell command, run in the workspace, that starts `$IMGBUILD_IMAGE` on every node."""
    stop: str = Field(min_length=1)
    """The command that stops it. It runs whenever `start` has."""
    url: ServerUrl
    """Where the server answers. `{head}` stands for the host of the first node."""
    ready_within: Seconds = 3600
    """How long it may take to answer. Default: `1h`."""


class Gate(Model):
    """A check of the finished image."""

    probe: Name | None = None
    """The file in `gates/`, without `.py`. Default: the gate's own name."""
    args: dict[Variable, JsonValue] = {}
    """The probe's arguments."""
    source: Line | None = None
    """The source or `SOURCE/DEP` that it checks. An image without that does not have the gate."""
    gpu: bool = False
    """It needs the GPU, and is `not-run` without one."""
    optional: bool = False
    """Having no GPU does not block the tag. A failure or a busy GPU still does."""
    advisory: bool = False
    """Its result is shown, and never blocks the tag."""
    timeout: Seconds = 600
    """After this long it is an `error`, as in `90s` or `20m`. Default: `10m`."""
    env: dict[Variable, Text] = {}
    """Extra environment variables."""
    mounts: dict[ImagePath, Line] = {}
    """Read-only mounts: the path in the container, and the path on the engine's host."""
    network: Literal["none", "host"] = "none"
    """The container's network."""
    ipc: Literal["private", "host"] = "private"
    """The container's IPC namespace."""
    memlock: bool = False
    """Let it lock any amount of memory, as RDMA needs."""
    devices: tuple[ImagePath, ...] = ()
    """Devices of the engine's host, such as `/dev/infiniband`."""
    scores: dict[Name, Limit] = {}
    """Limits for the numbers that its probe measures."""
    cluster: Cluster | None = None
    """Check a server that runs on several nodes."""
    on_host: bool = False
    """The serving probe's `evaluation` runs on this machine, in the workspace."""
    keep_jit: bool = False
    """It starts with the stored JIT caches, and what it adds to them is kept if it passes."""

    @model_validator(mode="after")
    def _cluster_needs_no_gpu_here(self) -> Self:
        if self.cluster and (self.gpu or "command" in self.args):
            raise ValueError("with 'cluster', leave out 'gpu' and 'args.command': 'start' serves")
        return self

    @property
    def depends_on_host(self) -> bool:
        """Its result may depend on more than the image and the GPU."""
        return bool(
            self.mounts or self.devices or self.cluster or "host" in (self.network, self.ipc)
        )
