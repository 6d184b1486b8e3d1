"""An overlay's scripts, run inside the base with no network by fetch/lib/run_script.py."""

import io
import json
import os
import posixpath
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from imgbuild.core import events, hashing
from imgbuild.core.display import some
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.engine.python import python_output
from imgbuild.engine.transport import last_line
from imgbuild.inputs.base.image import BaseImage
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Entry, Tree
from imgbuild.inputs.overlay.base_changes import BaseChanges, Change, Changes, Node
from imgbuild.inputs.patches import lending, script, script_run, watching
from imgbuild.inputs.patches.drift import Patched
from imgbuild.recipe.load import Recipe, read
from imgbuild.recipe.lock import DownloadPin
from imgbuild.recipe.patch import MAX_BYTES, PatchFile
from imgbuild.store.records import Memo

_Files = Mapping[str, tuple[bytes, int]]
"""The content and mode of each, by its name in the container's working folder."""

_WORK = "/.imgbuild-script"
_RESULTS = Memo("script-in-base", dict[str, Any])
# As in the build's stages. Without it, `useradd` writes today's date into /etc/shadow.
_FIXED_DATE = {"SOURCE_DATE_EPOCH": "315532800"}
_MOUNTED_BY_DOCKER = ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf")
_REPOSITORY = re.compile(r".*?/\.git(?=/|$)", re.IGNORECASE)
_CACHE = re.compile(r"(.*?/\.cache|/var/cache)(/[^/]+|$)")


@dataclass(frozen=True)
class InBase:
    """Runs an overlay's patch scripts in containers of the base, and collects their changes.

    Each container starts from the base, and first replays the changes of the earlier patches.
    """

    recipe: Recipe
    base: BaseImage
    objects: Objects
    findings: Findings
    image_files: Mapping[str, DownloadPin]
    """The release's `files`, by their paths in the image. A script may read them."""
    changes: BaseChanges = field(default_factory=BaseChanges)

    def apply(
        self, name: str, folder: str, installed: Tree, tree: Tree, patch: PatchFile
    ) -> Patched:
        """Run a script, and return the package's tree after it.

        `installed` is what the base has in `folder`, and `tree` is that after the earlier patches.
        """
        package_changes = self.changes.of_package(folder, installed, tree)
        earlier = self.changes.in_packages | self.changes.elsewhere
        earlier |= {f"{folder}/{path}": entry for path, entry in package_changes.items()}
        result = self._result(folder, tree, earlier, patch)
        first = script_run.Run(**result["first"])
        script_run.check_first(patch.patch.file, first)
        changes = {path: _change(*fields) for path, fields in result["changes"].items()}
        rejects = script_run.rejects_among(
            p for p, c in changes.items() if c.after and not c.before
        )
        guesses = script_run.left_out(first, [*changes], rejects)
        script_run.check_second(
            patch.patch.file, script_run.Run(**result["second"]), result["again"]
        )

        subject = Subject(name, "script", patch.patch.name)
        lost = {path: loss for path in changes if (loss := _why_not_kept(path, changes[path]))}
        lost |= {path: (path, "'files' puts it there") for path in result["disturbed"]}
        for case, reason in dict(lost.values()).items():
            detail = f"{patch.patch.file} changes {case}, and that cannot be kept: {reason}"
            advice = "Have the script leave it alone."
            self.findings.doubt(Doubt("script-change", case), subject, detail, advice)
        kept = {path: change for path, change in changes.items() if path not in (*lost, *rejects)}
        self._doubt_only_caches(subject, patch, kept)
        inner = tuple(g._replace(path=g.path.removeprefix(f"{folder}/")) for g in guesses)
        return Patched(self.changes.add(folder, installed, tree, kept), inner)

    def _doubt_only_caches(
        self, subject: Subject, patch: PatchFile, changes: Mapping[str, Change]
    ) -> None:
        """Raise a doubt if a script wrote only to caches.

        A script that matched nothing must not count as applied because its imports wrote files.
        """
        caches = [change.after and _CACHE.match(path) for path, change in changes.items()]
        if all(caches):
            for cache in sorted({cache[0] for cache in caches if cache}):
                detail = (
                    f"{patch.patch.file} only writes to caches, as an import alone may do: "
                    f"{some([path for path in changes if path.startswith(cache)])}"
                )
                advice = "If it should change something else, fix it."
                self.findings.doubt(Doubt("script-change", cache), subject, detail, advice)

    def _result(
        self, folder: str, tree: Tree, earlier: Changes, patch: PatchFile
    ) -> dict[str, Any]:
        """Return the outcome of running a script twice, as JSON data.

        The store remembers it for as long as the files that the script read stay the same.
        """
        store = self.base.store
        files = self._script_files(patch) | self._image_files
        job = self._job(folder, tree, patch, files)
        listing = {name: (mode, bool(content)) for name, (content, mode) in files.items()}
        key = [self.base.key, self._runner_script, self._modules, job, patch.sha256, listing]
        key += [earlier, self._to_replay(earlier)]

        def hashes(names: Iterable[str]) -> dict[str, str]:
            return {name: hashing.sha256(files[name][0]) for name in names}

        known = store.recall(_RESULTS, key)
        if known and hashes(known["read"]) == known["read"] and self.objects.has(known["tree"]):
            return known

        job = job | {"timeout": script_run.TIMEOUT}
        with events.step(f"run {patch.patch.name} in the base"):
            used, job["lent"] = self._rehearse(job, files, earlier)
            given = {
                n: file for n, file in files.items() if n in used or n not in self._image_files
            }
            with self._run(job, given, earlier) as (result, written):
                touched = {path: _node(fields) for path, fields in result.pop("touched").items()}
                changes = dict(self._compare(touched, written, earlier)) if touched else {}
        # The tree serves only to check later that the store still has the new files.
        numbered = enumerate(changes.values())
        entries = {str(n): change.entry for n, change in numbered if change.entry}
        result |= {"changes": changes, "tree": Tree(self.objects, entries).hash}
        result["read"] = hashes([*result["read"], *used])
        # A failure or a timeout is not remembered, so that the script is tried again.
        if result["first"]["code"] == 0 and result.get("second", {}).get("code", 0) is not None:
            store.remember(_RESULTS, key, result)
        return result

    def _rehearse(
        self, job: dict[str, Any], files: _Files, earlier: Changes
    ) -> tuple[set[str], list[str]]:
        """Return which of the release's `files` a script reads, and which files it borrows.

        It gets no others, since their presence alone could change what it does: `useradd -m` leaves
        a home alone that exists.
        """
        if not (self._image_files or job["lent"]):
            return set(), []
        with self._run(job | {"rehearse": True}, files, earlier) as (result, _):
            return self._image_files.keys() & result["read"], result["lent"]

    def _job(self, folder: str, tree: Tree, patch: PatchFile, files: _Files) -> dict[str, Any]:
        """Return what run_script.py is to run, where, and with which of the files."""
        path = f"{_WORK}/script/{posixpath.basename(patch.patch.file)}"
        command = script.command_for(patch, self.recipe.release.interpreter, path)
        env = script.ENVIRONMENT | _FIXED_DATE
        env |= {"BASH_ENV": f"{_WORK}/startup"} if command[0] == "bash" else {}
        job = {"command": command, "env": env | patch.patch.env}
        if patch.patch.mod:
            return job | {"folder": f"{_WORK}/script", "lent": []}
        named = lending.files_to_lend(patch.content.decode(), patch.path.parent, tree.entries)
        return job | {"folder": folder, "lent": [n for n in named if f"script/{n}" in files]}

    def _compare(
        self, touched: Mapping[str, Node | None], written: tarfile.TarFile, earlier: Changes
    ) -> Iterator[tuple[str, Change]]:
        """Yield each touched path that really changed, with its change.

        A fresh container says what was there before, since `sed -i` also rewrites an unchanged
        file.
        """
        job = {"read": {path: node.st_mode if node else 0 for path, node in touched.items()}}
        members = {member.name: member for member in written}
        with self._run(job, {}, earlier) as (result, _):
            for path, (in_base, usual_mode, fields) in result.items():
                before, after, entry = _node(fields), touched[path], None
                old = before and (before.git_mode, before.sha256)
                if after and after.git_mode and old != (after.git_mode, after.sha256):
                    content = _content(written, members[f"files{path}"])
                    entry = Entry(after.git_mode, self.objects.write(content))
                if before != after:
                    yield path, Change(before, after, entry, in_base, usual_mode)

    @property
    def _runner_script(self) -> str:
        return read(self.recipe.workspace, "fetch/lib/run_script.py")

    @cached_property
    def _modules(self) -> dict[str, str]:
        """The text of the modules that run_script.py imports, by their file names."""
        paths = [self.recipe.workspace.path("build/lib/wheel/modes.py")]
        paths += (Path(str(module.__file__)) for module in (lending, watching))
        return {path.name: path.read_text() for path in paths}

    @cached_property
    def _image_files(self) -> dict[str, tuple[bytes, int]]:
        store = self.base.store
        return {
            f"image{path}": (
                store.path(pin.sha256).read_bytes(),
                0o755 if pin.executable else 0o644,
            )
            for path, pin in self.image_files.items()
            if pin.size <= MAX_BYTES
        }

    def _to_replay(self, earlier: Changes) -> dict[str, object]:
        """Return the earlier changes in the form that run_script.py replays."""
        return {
            "files": [path for path, entry in earlier.items() if entry],
            "deleted": [path for path, entry in earlier.items() if not entry],
            "modes": self.changes.modes,
            "folders": self.changes.folders,
            "deleted_folders": [*self.changes.deleted_folders],
        }

    def _script_files(self, patch: PatchFile) -> dict[str, tuple[bytes, int]]:
        """Return the script and the other files of its folder, which it may read, with modes."""
        workspace = self.recipe.workspace
        folder, name = posixpath.split(patch.patch.file)
        files = {}
        for other in workspace.files_below(folder) if folder else workspace.files(""):
            path = workspace.path(other)
            if not other.endswith(".lock.json") and path.stat().st_size <= MAX_BYTES:
                mode = 0o755 if os.access(path, os.X_OK) else 0o644
                files[f"script/{posixpath.relpath(other, folder or '.')}"] = path.read_bytes(), mode
        return files | {f"script/{name}": (patch.content, 0o755)}

    @contextmanager
    def _run(
        self, job: dict[str, Any], files: _Files, earlier: Changes
    ) -> Iterator[tuple[dict[str, Any], tarfile.TarFile]]:
        """Run a job in a new container. Yield its result, and an archive of the files it wrote."""
        text = json.dumps(job | {"inputs": [*files], "earlier": self._to_replay(earlier)})
        texts = self._modules | {"job.json": text, "startup": script.NOTE_FAILURES}
        job_files = {name: (content.encode(), 0o644) for name, content in texts.items()}
        feed = self._archive({**files, **job_files}, earlier)
        command = [self.recipe.release.interpreter, "-I", "-B", "-c", self._runner_script]
        options = ("--network=none", "--user=0", "--env=NVIDIA_VISIBLE_DEVICES=void")
        image = self.base.provide()
        with python_output(self.base.engine, image, command, options, feed=feed) as (ran, output):
            if not ran.ok:
                raise CheckFailed(f"the script could not be run in the base: {last_line(ran.err)}")
            with tarfile.open(fileobj=output, mode="r:") as archive:
                yield json.loads(_content(archive, archive.getmember("result.json"))), archive

    def _archive(self, files: _Files, earlier: Changes) -> bytes:
        """Return a tar archive of a job's files and of the files that earlier patches changed."""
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


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    """Return the content of a file in an archive, or the target of a link."""
    file = None if member.issym() else archive.extractfile(member)
    return file.read() if file else os.fsencode(member.linkname)


def _node(fields: Any) -> Node | None:
    return Node(*fields) if fields else None


def _change(before: Any, after: Any, entry: Any, in_base: int, usual_mode: str) -> Change:
    """Return a `Change` from its JSON form in the store."""
    return Change(_node(before), _node(after), entry and Entry(*entry), in_base, usual_mode)


def _why_not_kept(path: str, change: Change) -> tuple[str, str] | None:
    """Return the path to report and the reason, if an image cannot keep a change. Else None."""
    nodes = [node for node in (change.before, change.after) if node]
    if not path.isprintable():
        return ascii(path), "a lock cannot hold its name"
    if path in _MOUNTED_BY_DOCKER:
        return path, "Docker gives each container its own"
    if (repository := _REPOSITORY.match(path)) and (change.after or not nodes[0].is_folder):
        return repository[0], "it is a git repository"
    if not all(node.git_mode or node.is_folder for node in nodes):
        return path, "it is a pipe or a device"
    if change.after and (names := [n.extended_attributes for n in nodes if n.extended_attributes]):
        return path, f"it has extended attributes ({names[-1]})"
    return None
