"""Finds the file that a diff was made for, by its hash, in a repository's history."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from imgbuild.core.errors import CheckFailed, Error
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.recipe.lock import TreePin

_VERSION = re.compile(r"^([0-9a-f]{40})\n\n:\d+ \d+ \w+ (\w+)", re.MULTILINE)


class OldFile(NamedTuple):
    commit: str
    """A commit that has it. The lock records this, so that every machine finds the file."""
    content: bytes


@dataclass(frozen=True)
class OldFiles:
    """The earlier versions of one repository's files.

    Only what the server has counts. A file that merely lies in this store would make a patch fit
    here and nowhere else.
    """

    remotes: Remotes
    url: str
    commit: str
    """The commit that is being patched."""
    locked: TreePin | None
    _found: dict[tuple[str, str], OldFile | None] = field(default_factory=dict)

    def find(self, path: str, blob: str) -> OldFile | None:
        """Return the version of a file whose hash starts with `blob`, if it can be had."""
        if (path, blob) not in self._found:
            commit = self._in_lock(path, blob) or next(self._in_history(path, blob), None)
            read = self.remotes.objects.read
            self._found[path, blob] = (
                OldFile(commit, read([f"{commit}:{path}"])[0]) if commit else None
            )
        return self._found[path, blob]

    def _in_lock(self, path: str, blob: str) -> str | None:
        patches = self.locked.patches if self.locked else ()
        for commit in (commit for patch in patches for commit in patch.made_on):
            with suppress(CheckFailed):  # It is gone, and another commit may have the file.
                self.remotes.fetch(self.url, commit)
                if (self.remotes.objects.parse(f"{commit}:{path}") or "").startswith(blob):
                    return commit
        return None

    def _in_history(self, path: str, blob: str) -> Iterator[str]:
        """Yield the commits that wrote this version of a file, the oldest first.

        They are looked for before the commit, and then on the default branch.
        """
        log = ("log", "--reverse", "--format=%H", "--raw", "--no-abbrev", "--no-renames")
        log_all = ("--literal-pathspecs", *log, "--full-history", "--diff-merges=first-parent")
        for ref in (self.commit, "HEAD"):
            try:
                tip = self.remotes.resolve(self.url, ref) if ref == "HEAD" else ref
                self.remotes.fetch_history(self.url, tip, beyond=self.commit)
            except Error:
                continue
            listed = self.remotes.objects.git(*log_all, tip, "--", path).text
            yield from (commit for commit, new in _VERSION.findall(listed) if new.startswith(blob))
