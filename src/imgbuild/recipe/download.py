"""The models of downloads, of the image's own files, and of a build's Rust parts."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from imgbuild.recipe.model import Model
from imgbuild.recipe.values import Line, Sha256, Text, Variable, WebUrl, as_enabled, matching


class Download(Model):
    """A file from a server. A URL alone stands for `{url: URL}`."""

    url: WebUrl
    """Where it is."""
    sha256: Sha256 | None = None
    """Its hash. If absent, the lock records it."""
    executable: bool = False
    """Make it executable."""

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value


class File(Model):
    """A file or folder for the image. A path or URL alone stands for `path` or `url`."""

    path: Line | None = None
    """A file or folder of the workspace."""
    url: WebUrl | None = None
    """A file on a server, instead of `path`."""
    sha256: Sha256 | None = None
    """That file's hash. If absent, the lock records it."""
    executable: bool | None = None
    """Make it executable. Default: as in the workspace; no for a URL."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if bool(self.path) == bool(self.url) or (self.path and self.sha256):
            raise ValueError("give either 'path', or 'url' and its 'sha256'")
        return self


def _rust_version(text: str) -> str:
    """Validate a version of Rust, and return it with all three numbers."""
    matching(r"1\.\d+(\.\d+)?", "a version of Rust, such as 1.88.0")(text)
    return text if text.count(".") == 2 else f"{text}.0"


class Rust(Model):
    """The Rust parts of a build. `true` alone takes the defaults."""

    enabled: bool = True
    """False in a builder whose Rust parts are an option. Giving `rust` turns it on."""
    locks: tuple[Line, ...] = ("Cargo.lock",)
    """The files that list the crates, from the project's folder; `..` is allowed."""
    version: Annotated[Text, AfterValidator(_rust_version)] | None = None
    """The toolchain's; 1.88 means 1.88.0. Default: that of the tree's `rust-toolchain.toml`."""
    toolchain: WebUrl = (
        "https://static.rust-lang.org/dist/rust-{version}-{machine}-unknown-linux-gnu.tar.gz"
    )
    """The toolchain's standalone installer."""
    sha256: Sha256 | None = None
    """That file's hash. If absent, the lock records it."""
    crates: WebUrl = "https://static.crates.io/crates/{name}/{name}-{version}.crate"
    """Where the crates of crates.io are. `Cargo.lock` gives their hashes."""
    env: dict[Variable, Text] = {}
    """Extra environment variables for the build."""
    outputs: tuple[Line, ...] = ()
    """Extra files that the build must produce."""


OptionalRust = Annotated[
    Rust | None,
    BeforeValidator(as_enabled, json_schema_input_type=bool | Rust),
    AfterValidator(lambda rust: rust if rust and rust.enabled else None),
]
