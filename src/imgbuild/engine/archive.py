"""An image outside any engine: its configuration, and the layers that are needed."""

import io
import json
import shutil
import tarfile
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from imgbuild.core import process, retry
from imgbuild.core.errors import MissingResource
from imgbuild.core.hashing import sha256
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image, full_name
from imgbuild.engine.transport import last_line

_OCI = "application/vnd.oci.image"
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
_LARGEST_DOCUMENT = 4 << 20


class Blob(NamedTuple):
    digest: str
    size: int
    compression: str = ""
    path: Path | None = None
    """The file with its content. None for a layer that the receiver already has."""

    @classmethod
    def of_file(cls, path: Path) -> "Blob":
        with path.open("rb") as file:
            return cls(path.name, path.stat().st_size, _COMPRESSIONS.get(file.read(2), ""), path)

    @classmethod
    def of_descriptor(cls, descriptor: dict[str, Any]) -> "Blob":
        kinds = (kind for kind in _COMPRESSIONS.values() if descriptor["mediaType"].endswith(kind))
        digest = descriptor["digest"].removeprefix("sha256:")
        return cls(digest, descriptor["size"], next(kinds, ""))

    @property
    def file(self) -> Path:
        assert self.path, "only a layer that was asked for is kept"
        return self.path

    def descriptor(self, kind: str) -> dict[str, Any]:
        kind += f"+{self.compression}" if self.compression else ""
        return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{self.digest}", "size": self.size}


@dataclass(frozen=True)
class ImageArchive:
    config: bytes
    layers: tuple[Blob, ...]

    @classmethod
    def save(
        cls, engine: Engine, image: Image, folder: Path, wanted: Collection[str]
    ) -> "ImageArchive":
        """Save an image from an engine into a folder, keeping only the `wanted` diff IDs."""
        folder.mkdir(exist_ok=True)
        blobs: dict[str, Blob] = {}
        with engine.reading("save", image.id) as archive:
            for member in archive:
                name = Path(member.name).name
                blobs[name] = Blob(name, member.size)
                unwanted = name in image.layers and name not in wanted
                if member.isfile() and not unwanted and (content := archive.extractfile(member)):
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file, 1 << 20)
                    blobs[name] = Blob.of_file(folder / name)
        for manifest in json.loads((folder / "manifest.json").read_bytes()):
            config = folder / Path(manifest["Config"]).name
            names = [Path(layer).name for layer in manifest["Layers"]]
            # The containerd store silently omits layers that it has only in unpacked form.
            pairs = zip(image.layers, names, strict=False)
            is_whole = all(name in blobs for layer, name in pairs if layer in wanted)
            if config.exists() and len(names) == len(image.layers) and is_whole:
                layers = tuple(blobs.get(name, Blob(name, 0)) for name in names)
                return cls(config.read_bytes(), layers)
        message = f"{engine} cannot save all the layers of {image.short_id}"
        raise MissingResource(message, "Send it from where it was built.")

    @classmethod
    def from_top_layers(cls, image: Image, top: "ImageArchive") -> "ImageArchive":
        """Assemble an image from its metadata and the top layers of another. It has no history."""
        details = image.details
        top_blobs = {blob.digest: blob for blob in top.layers}
        config = {
            "architecture": details["Architecture"],
            "os": details["Os"],
            "created": details["Created"],
            "config": {key: value for key, value in details["Config"].items() if value},
            "rootfs": {"type": "layers", "diff_ids": details["RootFS"]["Layers"]},
        }
        layers = tuple(top_blobs.get(layer, Blob(layer, 0)) for layer in image.layers)
        return cls(json.dumps(config).encode(), layers)

    @classmethod
    def of_layer(cls, layer: Blob, platform: str, labels: Mapping[str, str]) -> "ImageArchive":
        """Return an image that only carries one uncompressed layer and some labels."""
        system, _, architecture = platform.partition("/")
        config = _json(
            architecture=architecture,
            os=system,
            config={"Labels": dict(labels)},
            rootfs={"type": "layers", "diff_ids": [f"sha256:{layer.digest}"]},
        )
        return cls(config, (layer,))

    def on_top_of(self, held: Sequence[Blob]) -> "ImageArchive":
        """Refer to the first layers by the digests under which the receiver already has them."""
        return ImageArchive(self.config, (*held, *self.layers[len(held) :]))

    @property
    def size(self) -> int:
        return sum(blob.size for blob in set(self.layers) if blob.path)

    def write(self, stream: IO[bytes], tag: str) -> None:
        """Write an archive for `docker load`."""
        config = Blob(sha256(self.config), len(self.config))
        layers = [blob.descriptor("layer.v1.tar") for blob in self.layers]
        manifest = _json(
            schemaVersion=2,
            mediaType=f"{_OCI}.manifest.v1+json",
            config=config.descriptor("config.v1+json"),
            layers=layers,
        )
        entry = Blob(sha256(manifest), len(manifest)).descriptor("manifest.v1+json")
        entry["annotations"] = {"io.containerd.image.name": full_name(tag)}
        layer_paths = [_blob_path(blob.digest) for blob in self.layers]
        classic = _json(Config=_blob_path(config.digest), RepoTags=[tag], Layers=layer_paths)
        documents = {
            "oci-layout": _json(imageLayoutVersion="1.0.0"),
            "index.json": _json(schemaVersion=2, manifests=[entry]),
            "manifest.json": b"[%b]" % classic,
            _blob_path(sha256(manifest)): manifest,
            _blob_path(config.digest): self.config,
        }
        with tarfile.open(fileobj=stream, mode="w|", bufsize=1 << 20) as archive:
            for name, content in documents.items():
                _add(archive, name, len(content), io.BytesIO(content))
            for blob in dict.fromkeys(blob for blob in self.layers if blob.path):
                with blob.file.open("rb") as file:
                    _add(archive, _blob_path(blob.digest), blob.size, file)

    def load(self, engine: Engine, tag: str) -> None:
        watchdog = engine.watchdog(retry.LONGEST_PAUSE_IN_TRANSFER)
        with tempfile.TemporaryFile() as errors:
            with engine.spawn(
                "load", "--quiet", stdin=process.PIPE, stderr=errors, watchdog=watchdog
            ) as child:
                assert child.stdin and child.stdout
                with suppress(BrokenPipeError), child.stdin:
                    self.write(watchdog.watched(child.stdin), tag)
                output = child.stdout.read()
                child.wait()
            if child.returncode or b"Error" in output:
                errors.seek(0)
                cause = (errors.read() + output).decode(errors="replace")
                engine.raise_if_engine_failed(cause)
                raise MissingResource(f"{engine} cannot load the image: {last_line(cause)}")

    def push(self, engine: Engine, tag: str) -> None:
        """Push it through an engine, which has the user's logins, and leave nothing there."""
        try:
            self.load(engine, tag)
            engine.push(tag)
        finally:
            engine.discard(tag)


def stored_layers(engine: Engine, image: Image) -> tuple[Blob, ...]:
    """Return the layers in an image's manifest, or none if the engine gives no manifest."""
    documents: dict[str, Any] = {}
    with engine.reading("save", image.id) as archive:
        for member in archive:
            is_small = member.isfile() and member.size <= _LARGEST_DOCUMENT
            content = archive.extractfile(member) if is_small else None
            if content and (data := content.read()).startswith(b"{"):
                with suppress(ValueError):
                    documents[f"sha256:{sha256(data)}"] = json.loads(data)
    for manifest in (document for document in documents.values() if "layers" in document):
        config = documents.get(manifest["config"]["digest"], {})
        if config.get("rootfs", {}).get("diff_ids") == image.details["RootFS"]["Layers"]:
            return tuple(map(Blob.of_descriptor, manifest["layers"]))
    return ()


def _json(**fields: Any) -> bytes:
    return json.dumps(fields).encode()


def _blob_path(digest: str) -> str:
    return f"blobs/sha256/{digest}"


def _add(archive: tarfile.TarFile, name: str, size: int, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size = size
    archive.addfile(member, content)
