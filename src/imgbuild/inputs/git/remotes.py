"""Fetches as little as possible from a git server.

All refs are never fetched: with every pull request, they are many times the size of a clone.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.display import redact
from imgbuild.core.errors import CheckFailed
from imgbuild.core.files import write
from imgbuild.core.hashing import digest
from imgbuild.inputs.git.objects import Objects, make_repository
from imgbuild.inputs.git.transport import Reply, Transport

_EVERYTHING = "--depth=2147483647"  # Git's way to say that a shallow history is to be filled in.
_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*")
_FETCH = ("fetch", "--progress", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
_GIVES_ANY_COMMIT = re.compile("< version 2|allow-reachable-sha1-in-want")


def canonical(url: str) -> str:
    return redact(url).rstrip("/").removesuffix(".git")


class Remotes:
    def __init__(self, objects: Objects, workspace: Path, *, offline: bool = False) -> None:
        self.objects = objects
        self.transport = Transport(objects, workspace, offline)
        self._listed: dict[tuple[str, ...], dict[str, str]] = {}

    def fetch(self, url: str, commit: str, hint: str | None = None) -> None:
        """Get a commit's files, and no more history than the server forces on us."""
        self._get(url, commit, hint, "--depth=1", self.objects.has)

    def fetch_history(
        self, url: str, commit: str, hint: str | None = None, *, beyond: str | None = None
    ) -> None:
        """Get a commit's history, less that of the related commit `beyond` if that is here."""
        self._get(url, commit, hint, _EVERYTHING, self.objects.has_history, beyond)

    def resolve(self, url: str, ref: str, *, waits: bool = True) -> str:
        """Return the commit that a branch, a tag or a short hash stands for today."""
        names = [ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"]
        refs = self._refs(url, *names, f"refs/tags/{ref}^{{}}", f"{ref}^{{}}", waits=waits)
        for name in names:
            if commit := refs.get(name):
                return commit
        if commit := self.expand(url, ref):
            return commit
        raise CheckFailed(f"{url} has no branch or tag '{ref}'", "Correct it, or pin a commit.")

    def expand(self, url: str, short: str) -> str | None:
        """Return the full hash of a commit in the store, at a ref's tip, or on a branch or tag."""
        if not re.fullmatch(r"[0-9a-f]{4,40}", short):
            return None
        if len(short) == 40:
            self.fetch(url, short)
        if stored := self.objects.parse(f"{short}^{{commit}}"):
            return stored
        matches = {commit for commit in self._refs(url).values() if commit.startswith(short)}
        matches = matches or {commit for commit in self._commits(url) if commit.startswith(short)}
        if len(matches) > 1:
            message = f"{short} is ambiguous in {url}: {', '.join(sorted(matches))}"
            raise CheckFailed(message, "Write all 40 digits.")
        return next(iter(matches), None)

    def _refs(self, url: str, *patterns: str, waits: bool = True) -> dict[str, str]:
        """Return the commit of each ref. For an annotated tag, it is the one that it points to.

        The server is asked once, so that a command sees one state of a ref that is moving.
        """
        if (key := (url, *patterns)) not in self._listed:
            env = self._environment_for(self._repository(url))
            reply = self.transport.talk(url, ["ls-remote", "--", url, *patterns], env, waits=waits)
            lines = reply.text.splitlines()
            self._listed[key] = {line[41:].removesuffix("^{}"): line[:40] for line in lines}
        return self._listed[key]

    def _commits(self, url: str) -> list[str]:
        """Return the commits of all branches and tags. They are fetched without files."""
        with self.objects.store.scratch() as scratch, events.step(f"list commits of {_name(url)}"):
            make_repository(scratch)
            env = {"GIT_DIR": str(scratch)}
            arguments = ["-c", f"remote.listed.url={url}", *_FETCH, "--filter=tree:0", "listed"]
            self.transport.talk(url, [*arguments, *_BRANCHES_AND_TAGS], env)
            return self.objects.attempt("rev-list", "--all", env=env).text.split()

    def _get(
        self,
        url: str,
        commit: str,
        hint: str | None,
        depth: str,
        arrived: Callable[[str], bool],
        beyond: str | None = None,
    ) -> None:
        if arrived(commit):
            return
        step = f"fetch {_name(url)} {commit[:8]}"
        with self.objects.store.locked(canonical(url)), events.step(step):
            if arrived(commit):
                return
            repository = self._repository(url, beyond)
            reply = self._fetch(url, repository, depth, f"+{commit}:refs/pins/{commit}")
            if reply.ok and not self.objects.has(commit):
                if self.objects.parse(f"{commit}^{{blob}}"):
                    raise CheckFailed(f"{commit} in {url} is a file, not a commit", "Pin a commit.")
                raise self.objects.damaged(f"{commit} was fetched and cannot be read")
            advice = "Check the hash and the URL. If it is gone, load a bundle that has it."
            if "not our ref" in reply.err and self._gives_any_commit(url):
                raise CheckFailed(f"{url} has no commit {commit}", advice)
            # Not every server allows fetching by hash. Only the pinned commit is used in any case.
            for wider_fetch in _wider(commit, hint, depth):
                if arrived(commit):
                    return
                self._fetch(url, repository, *wider_fetch)
            if not arrived(commit):
                advice += " If it is on a pull request or another ref, name that as 'ref'."
                raise CheckFailed(f"{url} has no commit {commit} on a branch or tag", advice)

    def _gives_any_commit(self, url: str) -> bool:
        env = self._environment_for(self._repository(url)) | {"GIT_TRACE_PACKET": "2"}
        reply = self.transport.talk(url, ["ls-remote", "--heads", "--", url], env)
        return bool(_GIVES_ANY_COMMIT.search(reply.trace))

    def _fetch(self, url: str, repository: Path, depth: str, *refspecs: str) -> Reply:
        for stale in repository.rglob("*.lock"):  # Left by a run that was killed.
            stale.unlink()
        env = self._environment_for(repository)
        reply = self.transport.talk(url, [*_FETCH, depth, "--", url, *refspecs], env)
        if "does not support shallow" in reply.err:
            return self.transport.talk(url, [*_FETCH, "--", url, *refspecs], env)
        return reply

    def _repository(self, url: str, beyond: str | None = None) -> Path:
        """Return the repository to fetch into. Each server has one, so fetches run in parallel.

        A ref tells the server what we have, but a shallow mark would hide the history below it.
        So what is fetched beyond a known history goes through a second one, which has no marks.
        """
        path = self.objects.path / "servers" / digest(canonical(url))[:16]
        if beyond and self.objects.has_history(beyond):
            path = path.with_suffix(".history")
            write(path / "refs/known" / beyond, f"{beyond}\n")
        make_repository(path)
        return path

    def _environment_for(self, repository: Path) -> dict[str, str]:
        objects = self.objects.path / "objects"
        return {"GIT_DIR": str(repository), "GIT_OBJECT_DIRECTORY": str(objects)}


def _wider(commit: str, hint: str | None, depth: str) -> Iterator[tuple[str, ...]]:
    """Yield the depth and refspecs of each fetch that may hold a commit, the smallest first."""
    if hint:
        for how_deep in dict.fromkeys((depth, _EVERYTHING)):
            yield how_deep, f"+{hint}:refs/hints/{commit}"
    yield _EVERYTHING, *_BRANCHES_AND_TAGS


def _name(url: str) -> str:
    return canonical(url).rpartition("/")[2]
