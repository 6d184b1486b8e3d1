"""An overlay's scripts, run inside the base with no network by fetch/lib/run_script.py."""

import io
import json
import os
import posixpath
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from imgbuild import events, hashing
from imgbuild.context import Context
from imgbuild.engine.client import last_line
from imgbuild.engine.python import python_output
from imgbuild.errors import CheckFailed
from imgbuild.recipe.load import read
from imgbuild.recipe.lock import BasePin
from imgbuild.recipe.patch import MAX_BYTES, PatchFile
from imgbuild.sources.objects import Objects
from imgbuild.sources.patches import script
from imgbuild.sources.tree import EXECUTABLE, FILE, LINK, Entry, Tree

Changes = dict[str, Entry | None]
"""By path in the image. None deletes."""

_WORK = "/tmp/imgbuild-script"
_MEMO = "memo/script-in-base"


@dataclass(frozen=True)
class InBase:
    context: Context
    base: BasePin
    objects: Objects
    in_packages: Changes = field(default_factory=dict)
    """The changes to the packages that are done, for later scripts to see."""
    elsewhere: Changes = field(default_factory=dict)
    """What scripts have changed outside their packages, and compiled files that they deleted."""

    def apply(self, folder: str, installed: Tree, tree: Tree, patch: PatchFile) -> Tree:
        """A package's tree after a script. `installed` is what the base has in `folder`."""
        own = {f"{folder}/{path}": entry for path, entry in tree.changes_from(installed).items()}
        result = self._result(folder, self.in_packages | self.elsewhere | own, patch)
        name = patch.patch.file
        first = script.Run(**result["first"])
        script.check_first(name, first)
        if not result["changes"]:
            raise script.changed_nothing(first)
        script.check_second(name, script.Run(**result["second"]), result["again"])

        inside: Changes = {}
        for path, plain in result["changes"].items():
            entry = Entry(*plain) if plain else None
            inner = path.removeprefix(f"{folder}/")
            if inner != path and (entry or inner in tree.entries):
                inside[inner] = entry
            else:
                self.elsewhere[path] = entry
        return tree.changed(inside)

    def _result(self, folder: str, earlier: Changes, patch: PatchFile) -> dict[str, Any]:
        store = self.context.store
        path = f"{_WORK}/script/{posixpath.basename(patch.patch.file)}"
        command = script.command_for(patch, self.context.release.interpreter, path)
        env = script.ENVIRONMENT | (
            {"BASH_ENV": f"{_WORK}/startup"} if command[0] == "bash" else {}
        )
        job = {"folder": folder, "command": command, "env": env | patch.patch.env}
        files = self._beside(patch) | {"startup": (script.NOTE_FAILURES.encode(), 0o644)}
        hashes = {name: (hashing.sha256(content), mode) for name, (content, mode) in files.items()}
        key = [self.base.key, self.context.release.platform, self._runner, job, hashes, earlier]
        known: dict[str, Any] | None = store.recall(_MEMO, key)
        if known and self.objects.has(known["tree"]):
            return known

        with events.step(f"run {patch.patch.name} in the base"):
            result, touched = self._run(job | {"timeout": script.TIMEOUT}, files, earlier)
            # `sed -i` writes a file that it does not change.
            before = self._run({"read": [*touched]}, {}, earlier)[1] if touched else {}
        changes = {path: entry for path, entry in touched.items() if before.get(path) != entry}
        written = Tree(self.objects, {path[1:]: entry for path, entry in changes.items() if entry})
        result |= {"changes": changes, "tree": written.hash}
        if result["first"]["code"] == 0 and result.get("second", {}).get("code", 0) is not None:
            store.remember(_MEMO, key, result)
        return result

    @property
    def _runner(self) -> str:
        return read(self.context.recipe.workspace, "fetch/lib/run_script.py")

    def _beside(self, patch: PatchFile) -> dict[str, tuple[bytes, int]]:
        """The script and the files of its folder, which it may read, each with its mode."""
        workspace = self.context.recipe.workspace
        folder, name = posixpath.split(patch.patch.file)
        files = {}
        for other in workspace.files_below(folder) if folder else workspace.files(""):
            path = workspace.path(other)
            if not other.endswith(".lock.json") and path.stat().st_size <= MAX_BYTES:
                mode = 0o755 if os.access(path, os.X_OK) else 0o644
                files[f"script/{posixpath.relpath(other, folder or '.')}"] = path.read_bytes(), mode
        return files | {f"script/{name}": (patch.content, 0o755)}

    def _run(
        self, job: dict[str, Any], files: Mapping[str, tuple[bytes, int]], earlier: Changes
    ) -> tuple[dict[str, Any], Changes]:
        context = self.context
        job = job | {"deleted": [path for path, entry in earlier.items() if not entry]}
        feed = self._archive({**files, "job.json": (json.dumps(job).encode(), 0o644)}, earlier)
        command = [context.release.interpreter, "-I", "-B", "-c", self._runner]
        options = ("--network=none", "--user=0", "--env=NVIDIA_VISIBLE_DEVICES=void")
        image = context.base(self.base)
        with python_output(context.engine, image, command, options, feed=feed) as (ran, output):
            if not ran.ok:
                raise CheckFailed(f"the script could not be run in the base: {last_line(ran.err)}")
            changes: Changes = {}
            with tarfile.open(fileobj=output, mode="r|") as archive:
                for member in archive:
                    file = None if member.issym() else archive.extractfile(member)
                    content = file.read() if file else os.fsencode(member.linkname)
                    if member.name == "result.json":
                        result = json.loads(content)
                    else:
                        mode = EXECUTABLE if member.mode & 0o100 else FILE
                        entry = Entry(mode if file else LINK, self.objects.write(content))
                        changes[member.name.removeprefix("files")] = entry
        return result, changes | dict.fromkeys(result["deleted"])

    def _archive(self, files: Mapping[str, tuple[bytes, int]], earlier: Changes) -> bytes:
        entries = {f"files{path}": entry for path, entry in earlier.items() if entry}
        contents = self.objects.read(entry.blob for entry in entries.values())
        changed = {
            name: (content, int(entry.mode[3:], 8))
            for (name, entry), content in zip(entries.items(), contents, strict=True)
        }
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, (content, mode) in {**files, **changed}.items():
                member = tarfile.TarInfo(name)
                if mode:
                    member.mode = mode
                    member.size = len(content)
                else:  # Git gives a link no mode.
                    member.type = tarfile.SYMTYPE
                    member.linkname = os.fsdecode(content)
                archive.addfile(member, io.BytesIO(content))
        return buffer.getvalue()
