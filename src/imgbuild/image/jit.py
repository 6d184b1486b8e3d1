"""JIT caches, beside an image: in the store by JIT key, GPU and driver, and in volumes."""

import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from imgbuild.core import events, process
from imgbuild.core.errors import MissingResource
from imgbuild.core.hashing import digest
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.labels import JIT_CACHES, JIT_KEY
from imgbuild.engine.client import Engine
from imgbuild.engine.image import Image
from imgbuild.engine.transport import last_line
from imgbuild.image.receipt import Gpu
from imgbuild.recipe import jit_key
from imgbuild.store import older
from imgbuild.store.compiled import Entry, jit_caches
from imgbuild.store.store import Store

# Containers mount the folders under live/. One rename puts a whole cache there.
_UNPACK = """
rm -rf incoming
mkdir incoming
cat >incoming.tar
echo "$SHA256  incoming.tar" | sha256sum --check --quiet
tar --extract --file incoming.tar --directory incoming
rm incoming.tar
cd incoming
mkdir -p $FOLDERS
chown -R "$OWNER" .
echo "$KEY $SHA256" >stamp
"""
_SWITCH = "rm -rf old && if [ -d live ]; then mv live old; fi && mv incoming live"
_COMPLETE = 'for f in $FOLDERS; do [ -d live/$f ] || install -d -o "${OWNER%:*}" live/$f; done'


def folders_of(image: Image) -> dict[str, str]:
    """Map each cache's name in a volume to its folder in the image."""
    user = image.user.partition(":")[0]
    home = image.env.get("HOME") or ("/root" if user in ("", "0", "root") else f"/home/{user}")
    paths = filter(None, image.labels.get(JIT_CACHES, "").split(":"))
    return {
        f"{re.sub(r'[^A-Za-z0-9]+', '', Path(path).name)}-{digest(path)[:6]}": path.replace(
            "~", home, 1
        )
        for path in paths
    }


def key_of(image: Image) -> str:
    """Return an image's JIT key. Images with the same key share their caches."""
    return older.jit_key(image.labels.get(JIT_KEY, ""), image.identity, jit_key.LENGTH)


def mounts_of(image: Image, volume: str = "") -> list[str]:
    """Return the options of `docker run` that mount an image's caches, by default its own."""
    return [
        f"--mount=type=volume,source={volume or _own_volume(image)},target={path},"
        f"volume-subpath=live/{name},volume-nocopy"
        for name, path in folders_of(image).items()
    ]


def _own_volume(image: Image) -> str:
    return f"imgbuild-jit-{key_of(image)}"


def cache_key(image: Image, gpu: Gpu | None) -> str:
    machine = (gpu.name, gpu.capability, gpu.driver) if gpu else None
    return digest(key_of(image), machine)


def stored_cache(store: Store, image: Image, gpu: Gpu | None) -> Entry | None:
    return jit_caches(store).find(cache_key(image, gpu))


def stored_caches(store: Store, image: Image) -> list[Entry]:
    """Return an image's stored caches for all GPUs."""
    key = key_of(image)
    return [entry for entry in jit_caches(store).entries() if entry.source == key]


@dataclass(frozen=True)
class Volume:
    engine: Engine
    image: Image
    name: str
    started_with: str | None = None
    """The hash of the stored cache that a scratch volume was filled with."""

    @classmethod
    def of(cls, engine: Engine, image: Image) -> "Volume":
        """Return the volume that the user's containers mount."""
        return cls(engine, image, _own_volume(image))

    @property
    def mounts(self) -> list[str]:
        return mounts_of(self.image, self.name)

    def exists(self) -> bool:
        return self.name in self.engine.volume_labels(self.name)

    def holds(self) -> tuple[str, str] | None:
        """Return the key and the hash of the cache that was installed last."""
        stamp = self._run("cat live/stamp 2>/dev/null || true") if self.exists() else ""
        key, _, sha256 = stamp.partition(" ")
        return (key, sha256) if key else None

    def users(self) -> list[str]:
        return [
            container["Name"].lstrip("/")
            for container in self.engine.containers(f"volume={self.name}")
        ]

    def install(self, store: Store, entry: Entry | None) -> list[str]:
        """Install a whole cache, unless containers are using the volume. Return their names.

        With no cache, the folders are only made, since Docker would refuse to mount missing ones.
        """
        # Two commands would unpack into the same folder of the volume.
        with store.locked(f"the volume {self.name} on {self.engine.info['ID']}"):
            return self._install(store, entry)

    def _install(self, store: Store, entry: Entry | None) -> list[str]:
        if not entry or self.holds() == (entry.key, entry.sha256):
            self._run(_COMPLETE)
            return []
        if users := self.users():
            return users
        with store.path(entry.sha256).open("rb") as archive:
            self._run(_UNPACK, stdin=archive, SHA256=entry.sha256, KEY=entry.key)
        if not (users := self.users()):
            self._run(_SWITCH)
        return users

    def export(self, path: Path) -> Path:
        """Write the caches as a POSIX tar, which keeps the nanoseconds that Ninja compares."""
        with path.open("wb") as archive:
            self._run("tar --create --format=posix --directory live $FOLDERS", stdout=archive)
        return path

    def _run(
        self,
        script: str,
        stdin: process.Stream = process.DEVNULL,
        stdout: process.Stream = process.PIPE,
        **env: str,
    ) -> str:
        env |= {"FOLDERS": " ".join(folders_of(self.image)), "OWNER": self.image.user or "0"}
        options = ["--interactive", "--network=none", "--user=0", "--workdir=/imgbuild-jit"]
        options += [
            f"--volume={self.name}:/imgbuild-jit",
            *(f"--env={k}={v}" for k, v in env.items()),
        ]
        engine = self.engine
        with (
            engine.container(self.image.id, ["sh", "-ec", script], options) as (_, arguments),
            engine.spawn(*arguments, stdin=stdin, stdout=stdout) as child,
        ):
            out, err = child.communicate()
        if child.returncode:
            engine.raise_if_engine_failed(output := err.decode(errors="replace"))
            raise MissingResource(
                f"cannot use the volume {self.name} on {engine}: {last_line(output)}"
            )
        return (out or b"").decode().strip()


@contextmanager
def scratch_volume(
    engine: Engine, image: Image, name: str, store: Store, gpu: Gpu | None
) -> Iterator[Volume]:
    """Yield a temporary volume for a gate, filled with the stored cache."""
    entry = stored_cache(store, image, gpu)
    volume = Volume(engine, image, name, entry.sha256 if entry else None)
    with engine.temporary_volume(name):
        volume.install(store, entry)
        yield volume


def scratch_name() -> str:
    return f"imgbuild-jit-scratch-{os.urandom(4).hex()}"


def keep(store: Store, volumes: Sequence[Volume], gpu: Gpu | None) -> None:
    """Store what some volumes hold as one cache. Warn if they hold no file."""
    image = volumes[0].image
    key = cache_key(image, gpu)
    with store.scratch() as scratch, events.step("keep the JIT caches"):
        archives = [volume.export(scratch / str(number)) for number, volume in enumerate(volumes)]
        with store.locked(f"the JIT cache {key}"):
            stored = stored_cache(store, image, gpu)
            if stored and stored.sha256 != volumes[0].started_with:
                archives.append(store.path(stored.sha256))  # Another run has stored it meanwhile.
            if _merge(archives, scratch / "all"):
                jit_caches(store).add(key, key_of(image), scratch / "all")
                return
    message = "nothing was written to the folders in 'jit.caches', so no cache is kept"
    events.warn(Warn.NO_JIT_CACHE, message)


def _merge(archives: Sequence[Path], target: Path) -> bool:
    """Write the first member of each name to one archive, and return whether it has a file."""
    seen: set[str] = set()
    has_files = False
    with tarfile.open(target, "w") as merged:
        for path in archives:
            with tarfile.open(path) as archive:
                for member in archive:
                    if member.name not in seen:
                        seen.add(member.name)
                        has_files |= member.isfile()
                        content = archive.extractfile(member) if member.isfile() else None
                        merged.addfile(member, content)
    return has_files
