"""An image outside any engine: its configuration, and those of its layers that someone needs."""

import io
import json
import shutil
import tarfile
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from imgbuild import process
from imgbuild.engine.client import Engine, last_line
from imgbuild.engine.image import Image, full_name
from imgbuild.errors import MissingResource
from imgbuild.hashing import sha256

_OCI = "application/vnd.oci.image"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}


class Blob(NamedTuple):
    digest: str
    size: int
    path: Path | None = None

    @property
    def file(self) -> Path:
        assert self.path, "only a layer that was asked for is kept"
        return self.path

    def descriptor(self, kind: str) -> dict[str, Any]:
        if self.path and kind.startswith("layer"):
            with self.path.open("rb") as file:
                kind += _COMPRESSIONS.get(file.read(2), "")
        return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{self.digest}", "size": self.size}


@dataclass(frozen=True)
class ImageArchive:
    config: bytes
    layers: tuple[Blob, ...]

    @classmethod
    def save(
        cls, engine: Engine, image: Image, folder: Path, wanted: Collection[str]
    ) -> "ImageArchive":
        """Take an image out of an engine, keeping the layers with some diff IDs in a folder."""
        folder.mkdir(exist_ok=True)
        blobs: dict[str, Blob] = {}
        with engine.reading("save", image.id) as archive:
            for member in archive:
                name = Path(member.name).name
                blobs[name] = Blob(name, member.size)
                unwanted = name in image.layers and name not in wanted
                if member.isfile() and not unwanted and (content := archive.extractfile(member)):
                    blobs[name] = Blob(name, member.size, folder / name)
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file, 1 << 20)
        for manifest in json.loads((folder / "manifest.json").read_bytes()):
            config = folder / Path(manifest["Config"]).name
            names = [Path(layer).name for layer in manifest["Layers"]]
            # The containerd store leaves out, without a word, layers that it holds only unpacked.
            pairs = zip(image.layers, names, strict=False)
            is_whole = all(name in blobs for layer, name in pairs if layer in wanted)
            if config.exists() and len(names) == len(image.layers) and is_whole:
                layers = tuple(blobs.get(name, Blob(name, 0)) for name in names)
                return cls(config.read_bytes(), layers)
        message = f"{engine} cannot save all the layers of {image.id[7:19]}"
        raise MissingResource(message, "Send it from where it was built.")

    @classmethod
    def from_top_layers(cls, image: Image, top: "ImageArchive") -> "ImageArchive":
        """An image, from its description and another that has its top layers. It has no history."""
        details, has = image.details, {blob.digest: blob for blob in top.layers}
        config = {
            "architecture": details["Architecture"],
            "os": details["Os"],
            "created": details["Created"],
            "config": {key: value for key, value in details["Config"].items() if value},
            "rootfs": {"type": "layers", "diff_ids": details["RootFS"]["Layers"]},
        }
        layers = tuple(has.get(layer, Blob(layer, 0)) for layer in image.layers)
        return cls(json.dumps(config).encode(), layers)

    def size(self, skip: int) -> int:
        return sum(blob.size for blob in self.layers[skip:])

    def write(self, stream: IO[bytes], tag: str, skip: int = 0) -> None:
        """An archive for `docker load`, without the first layers, which the receiver has."""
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
        places = [_place(blob.digest) for blob in self.layers]
        classic = _json(Config=_place(config.digest), RepoTags=[tag], Layers=places)
        small = {
            "oci-layout": _json(imageLayoutVersion="1.0.0"),
            "index.json": _json(schemaVersion=2, manifests=[entry]),
            "manifest.json": b"[%b]" % classic,
            _place(sha256(manifest)): manifest,
            _place(config.digest): self.config,
        }
        with tarfile.open(fileobj=stream, mode="w|", bufsize=1 << 20) as archive:
            for name, content in small.items():
                _add(archive, name, len(content), io.BytesIO(content))
            for blob in dict.fromkeys(self.layers[skip:]):
                with blob.file.open("rb") as file:
                    _add(archive, _place(blob.digest), blob.size, file)

    def load(self, engine: Engine, tag: str, skip: int = 0) -> None:
        with (
            tempfile.TemporaryFile() as said,
            engine.spawn("load", "--quiet", stdin=process.PIPE, stderr=said) as child,
        ):
            assert child.stdin and child.stdout
            with suppress(BrokenPipeError), child.stdin:
                self.write(child.stdin, tag, skip)
            output = child.stdout.read()
            said.seek(0)
            if child.wait() or b"Error" in output:
                cause = (said.read() + output).decode(errors="replace")
                engine.raise_if_engine_failed(cause)
                raise MissingResource(f"{engine} cannot load the image: {last_line(cause)}")


def _json(**fields: Any) -> bytes:
    return json.dumps(fields).encode()


def _place(digest: str) -> str:
    return f"blobs/sha256/{digest}"


def _add(archive: tarfile.TarFile, name: str, size: int, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size = size
    archive.addfile(member, content)
