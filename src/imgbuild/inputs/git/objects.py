"""The store's git objects, which the user's git configuration cannot affect."""

import hashlib
import os
import re
import shutil
import signal
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from imgbuild.core import process
from imgbuild.core.errors import Damaged, MissingResource
from imgbuild.core.files import write
from imgbuild.store.records import MEMOS
from imgbuild.store.store import Store

# These outrank a tree's own .gitattributes, so that a file is always exactly its blob.
RAW_ATTRIBUTES = (
    "* -text -ident -filter -working-tree-encoding -export-ignore -export-subst !merge\n"
)
_MACHINE_FAULT = re.compile(
    r"^(fatal|error): .*(Permission denied|insufficient permission|Read-only file system"
    r"|Input/output error|File too large|Too many open files|Cannot allocate memory).*",
    re.MULTILINE,
)
# Git only complains of such an index, and then behaves as if the pack's objects were missing.
_BAD_PACK_INDEX = re.compile(r"^error: .*objects/pack/pack-\w+\.idx.*", re.MULTILINE)
_REPOSITORY_FILES = {
    "config": "[core]\n\tbare = true\n[gc]\n\tauto = 0\n",
    "info/attributes": RAW_ATTRIBUTES,
    "HEAD": "ref: refs/heads/none\n",  # Last, since git knows a repository by it.
}
_NOBODY = {"NAME": "imgbuild", "EMAIL": "", "DATE": "315532800 +0000"}
_NEUTRAL = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    **{f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in _NOBODY.items()},
}


def neutral_environment() -> dict[str, str]:
    return {"PATH": os.environ.get("PATH", os.defpath), **_NEUTRAL}


def make_repository(path: Path) -> None:
    """Make a bare repository with no hooks, or repair the files that make a folder one."""
    for folder in ("objects/pack", "refs"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    for name, content in _REPOSITORY_FILES.items():
        file = path / name
        if not file.exists() or file.read_bytes() != content.encode():
            write(file, content)


class Objects:
    """One object folder for all repositories, so that a pin is found whatever its URL."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.path = store.root / "git"
        make_repository(self.path)

    def attempt(
        self,
        *arguments: str | Path,
        feed: bytes | None = None,
        env: Mapping[str, str] = {},
        stdout: process.Stream = process.PIPE,
        cwd: Path | None = None,
    ) -> process.Result:
        """Run git on the store. A failure is returned, unless the machine or store is at fault."""
        result = self._run(*arguments, feed=feed, env=env, stdout=stdout, cwd=cwd)
        if complaint := _BAD_PACK_INDEX.search(result.err):
            raise self.damaged(complaint[0])
        return result

    def _run(
        self,
        *arguments: str | Path,
        feed: bytes | None = None,
        env: Mapping[str, str] = {},
        stdout: process.Stream = process.PIPE,
        cwd: Path | None = None,
    ) -> process.Result:
        env = {**neutral_environment(), "GIT_DIR": str(self.path), **env}
        command = ["git", *arguments]
        result = process.run(command, env=env, feed=feed, stdout=stdout, cwd=cwd or self.path)
        self._raise_if_machine_failed(result.code, result.err)
        return result

    def _raise_if_machine_failed(self, status: int, output: str) -> None:
        """Raise for a full disk or the like, so that it is not taken for a damaged object."""
        self.store.raise_if_disk_full(output)
        if status < 0:
            process.check_interrupt()
            raise MissingResource(f"git was stopped by a signal: {signal.strsignal(-status)}")
        if status and (cause := _MACHINE_FAULT.search(output)):
            raise MissingResource(f"git cannot use {self.path}: {cause[0]}")

    def git(
        self,
        *arguments: str | Path,
        feed: bytes | None = None,
        env: Mapping[str, str] = {},
        stdout: process.Stream = process.PIPE,
        cwd: Path | None = None,
    ) -> process.Result:
        """Run a command that can fail only if the store is damaged."""
        result = self.attempt(*arguments, feed=feed, env=env, stdout=stdout, cwd=cwd)
        if not result.ok:
            raise self.damaged(f"git {arguments[0]}: {result.err}")
        return result

    def parse(self, revision: str) -> str | None:
        return self.attempt("rev-parse", "--verify", "--quiet", revision).text or None

    def tree_of(self, commit_or_tree: str) -> str:
        return self.git("rev-parse", f"{commit_or_tree}^{{tree}}").text

    def has(self, commit_or_tree: str) -> bool:
        """Return whether the store has a commit or tree with all its files."""
        return self.attempt("rev-list", "--objects", "--quiet", f"{commit_or_tree}^{{tree}}").ok

    def has_history(self, commit: str) -> bool:
        return self.attempt("rev-list", "--quiet", commit).ok

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.attempt("merge-base", "--is-ancestor", older, newer).ok

    def count(self, newer: str, older: str) -> int:
        """Count the commits that `newer` has and `older` lacks."""
        return int(self.git("rev-list", "--count", f"{older}..{newer}").text)

    def changed_paths(self, old: str, new: str) -> list[str]:
        """Return the paths that differ between two commits or trees."""
        listed = self.git("diff-tree", "-r", "--name-only", "-z", old, new).out
        return os.fsdecode(listed).split("\0")[:-1]

    def renames(self, old: str, new: str) -> dict[str, str]:
        """Return the new path of each file that is renamed between two commits, by its old one."""
        options = ("-r", "-M30%", "--diff-filter=R", "--name-status", "-z")
        fields = os.fsdecode(self.git("diff-tree", *options, old, new).out).split("\0")[:-1]
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def edited(self, older: str, newer: str) -> set[str] | None:
        """Return the files that differ between two commits. None if one is added or deleted."""
        listed = self.git("diff-tree", "-r", "--name-status", "-z", older, newer).out
        fields = os.fsdecode(listed).split("\0")[:-1]
        return set(fields[1::2]) if set(fields[::2]) <= {"M"} else None

    def read(self, blobs: Iterable[str]) -> list[bytes]:
        names = list(blobs)
        if not names:
            return []
        output = self.git("cat-file", "--batch", feed="\n".join(names).encode()).out
        contents = []
        at = 0
        for name in names:
            start = output.index(b"\n", at) + 1
            size = output[at:start].split()[-1]
            if not size.isdigit():
                raise self.damaged(f"the object {name} is missing")
            contents.append(output[start : start + int(size)])
            at = start + int(size) + 1
        return contents

    def write(self, content: bytes) -> str:
        return self.git("hash-object", "-w", "--stdin", feed=content).text

    def commit(self, tree: str, *parents: str) -> str:
        """Make a commit whose hash depends on its tree and parents alone."""
        options = [option for parent in parents for option in ("-p", parent)]
        return self.git("commit-tree", "-m", "imgbuild", *options, tree).text

    def pack(self, commits_or_trees: Iterable[str], stdout: process.Stream) -> None:
        """Write a pack of some commits and trees with their files, and with no history."""
        roots = "".join(f"{name}\n" for name in commits_or_trees).encode()
        listed = self.git("rev-list", "--objects", "--no-walk", "--stdin", feed=roots).out
        self.git("pack-objects", "--quiet", "--stdout", feed=listed, stdout=stdout)

    def add_pack(self, pack: Path) -> bool:
        """Take in a pack, unless git finds it damaged."""
        with pack.open("rb") as file:
            env = neutral_environment() | {"GIT_DIR": str(self.path)}
            with process.spawn(["git", "index-pack", "--stdin"], env=env, stdin=file) as child:
                _, errors = child.communicate()
        self._raise_if_machine_failed(child.returncode, errors.decode(errors="replace"))
        return child.returncode == 0

    def export(self, commit: str, repository: Path) -> None:
        """Put one commit into another repository, which then is shallow."""
        with self.store.scratch() as scratch:
            with (scratch / "pack").open("wb") as file:
                self.pack([commit], file)
            pack = repository / f"objects/pack/pack-{commit}.pack"
            shutil.move(scratch / "pack", pack)
        self.git("index-pack", pack.absolute())
        write(repository / "shallow", f"{commit}\n")
        write(repository / "refs/heads/main", f"{commit}\n")
        write(repository / "HEAD", "ref: refs/heads/main\n")

    def damaged(self, how: str) -> Damaged:
        message = f"the git objects in {self.path} cannot be used: {how}"
        return Damaged(message, self._repair)

    def corrupt_files(self) -> Iterator[Path]:
        """Read every object, and yield the files that do not match their hashes."""
        for pack in self.path.glob("objects/pack/*.pack"):
            if not self._run("verify-pack", pack).ok:
                yield from pack.parent.glob(f"{pack.stem}.*")
        for loose in self.path.glob(f"objects/??/{'?' * 38}"):
            try:
                actual = hashlib.sha1(zlib.decompress(loose.read_bytes())).hexdigest()
            except zlib.error:
                actual = ""
            if actual != loose.parent.name + loose.name:
                yield loose

    def _repair(self) -> None:
        """Delete the corrupt files. A whole pack may be the last copy, and gets a new index."""
        corrupt = list(self.corrupt_files())
        packs = [file for file in corrupt if file.suffix == ".pack"]
        for file in {*corrupt} - {*packs}:
            file.unlink(missing_ok=True)
        for pack in packs:
            if not self._run("index-pack", pack).ok:
                pack.unlink(missing_ok=True)
        # Their refs would tell servers that we still have the deleted objects.
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path / "servers")
        # Some memos say that the store has a tree.
        shutil.rmtree(self.store.root / MEMOS, ignore_errors=True)
