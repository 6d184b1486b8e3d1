"""An image's metadata, and the identity that is computed from it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from imgbuild.core.hashing import digest

if TYPE_CHECKING:
    from imgbuild.recipe.lock import Lock

RELEASE_LABEL = "imgbuild.release"
LOCK_LABEL = "imgbuild.lock"
KEY_LABEL = "imgbuild.key"
SETTINGS_LABEL = "imgbuild.settings"
VERSION_LABEL = "imgbuild.version"
TRIAL_LABEL = "imgbuild.trial"
ARTIFACT_LABEL = "imgbuild.artifact"


@dataclass(frozen=True)
class Image:
    id: str
    platform: str
    layers: tuple[str, ...]
    env: dict[str, str]
    entrypoint: tuple[str, ...]
    cmd: tuple[str, ...]
    user: str
    workdir: str
    labels: dict[str, str]
    tags: tuple[str, ...]
    digests: tuple[str, ...]
    size: int
    details: dict[str, Any] = field(repr=False, compare=False)
    """The full output of `docker image inspect`."""

    @classmethod
    def from_inspect(cls, data: dict[str, Any]) -> "Image":
        config = data.get("Config") or {}
        layers = data["RootFS"].get("Layers", ())
        return cls(
            id=data["Id"],
            platform=f"{data.get('Os')}/{data.get('Architecture')}",
            layers=tuple(layer.removeprefix("sha256:") for layer in layers),
            env=dict(line.partition("=")[::2] for line in config.get("Env") or ()),
            entrypoint=tuple(config.get("Entrypoint") or ()),
            cmd=tuple(config.get("Cmd") or ()),
            user=config.get("User") or "",
            workdir=config.get("WorkingDir") or "",
            labels=config.get("Labels") or {},
            tags=tuple(data.get("RepoTags") or ()),
            digests=tuple(data.get("RepoDigests") or ()),
            size=data.get("Size", 0),
            details=data,
        )

    @property
    def short_id(self) -> str:
        return self.id.removeprefix("sha256:")[:12]

    @property
    def release(self) -> str | None:
        return self.labels.get(RELEASE_LABEL)

    def is_built_from(self, lock: "Lock | None") -> bool:
        return lock is not None and self.labels.get(LOCK_LABEL) == lock.sha256

    @property
    def identity(self) -> str:
        """A hash of its layers and run settings. The image ID differs between Docker's stores."""
        settings = (self.env, self.entrypoint, self.cmd, self.user, self.workdir)
        return digest(self.platform, self.layers, *settings)


def full_name(tag: str) -> str:
    """Return a tag with Docker's default registry, which some commands leave out."""
    first, slash, rest = tag.removeprefix("docker.io/").partition("/")
    if not slash:
        return f"docker.io/library/{first}"
    is_host = first == "localhost" or "." in first or ":" in first
    return tag if is_host else f"docker.io/{first}/{rest}"


def short_name(tag: str) -> str:
    """Return a tag without Docker's default registry, as people write it."""
    return tag.removeprefix("docker.io/library/").removeprefix("docker.io/")
