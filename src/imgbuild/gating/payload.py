"""The files that a gate's container is sent. A probe's data may be large, so it is streamed."""

import io
import re
import tarfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import packaging

from imgbuild import cuda
from imgbuild.core import doubts
from imgbuild.core.files import hash_file
from imgbuild.core.hashing import sha256
from imgbuild.gating import messages
from imgbuild.recipe.load import read
from imgbuild.recipe.workspace import Workspace


@dataclass(frozen=True)
class Payload:
    code: dict[str, bytes]
    data: dict[str, Path]
    own: tuple[str, ...]
    """The files in gates/ that the user has written or changed."""
    _hashes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, workspace: Workspace) -> "Payload":
        packages = ("gates", "gates/lib", "imgbuild", "imgbuild/core", "imgbuild/gating")
        code = {f"{package}/__init__.py": b"" for package in packages}
        data = {}
        names = workspace.files("gates") + workspace.files("gates/lib")
        for name in names:
            if name.endswith((".py", ".sh")):
                code[name] = read(workspace, name).encode()
            else:
                data[name] = workspace.path(name)
        for folder, package in (("imgbuild/cuda", cuda), ("vendor/packaging", packaging)):
            for path in sorted(Path(str(package.__file__)).parent.glob("*.py")):
                code[f"{folder}/{path.name}"] = path.read_bytes()
        code["imgbuild/core/doubts.py"] = Path(doubts.__file__).read_bytes()
        code["imgbuild/gating/messages.py"] = Path(messages.__file__).read_bytes()
        in_workspace = (name for name in names if (workspace.root / name).exists())
        return cls(code, data, tuple(n for n in in_workspace if not workspace.is_as_shipped(n)))

    @property
    def built_in(self) -> list[str]:
        """The files of imgbuild's own. The version of `packaging` differs between installations."""
        return [name for name in self.code if name not in self.own and "vendor/" not in name]

    def hash_of(self, name: str) -> str:
        if name not in self._hashes:
            is_code = name in self.code
            self._hashes[name] = sha256(self.code[name]) if is_code else hash_file(self.data[name])
        return self._hashes[name]

    def named_files(self, first: list[str], text: str) -> dict[str, str]:
        """Return the hashes of the `first` files, and of the user's files that they or `text` name.

        A file that is named may name further ones.
        """
        hashes: dict[str, str] = {}
        waiting = first
        while True:
            for name in waiting:
                hashes[name] = self.hash_of(name)
                text += self.code.get(name, b"").decode()
            words = set(re.findall(r"[\w-]+", text))
            unseen = (name for name in self.own if name not in hashes)
            if not (waiting := [n for n in unseen if Path(n).name.partition(".")[0] in words]):
                return hashes

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.data.values())

    def write(self, stream: IO[bytes], job: str) -> None:
        """Write the files and a job's JSON as a tar archive."""
        with tarfile.open(fileobj=stream, mode="w|") as archive:

            def add(name: str, size: int, content: IO[bytes]) -> None:
                member = tarfile.TarInfo(name)
                member.size = size
                archive.addfile(member, content)

            for name, content in {**self.code, messages.JOB_FILE: job.encode()}.items():
                add(name, len(content), io.BytesIO(content))
            for name, path in self.data.items():
                with path.open("rb") as file:
                    add(name, path.stat().st_size, file)
        stream.flush()
