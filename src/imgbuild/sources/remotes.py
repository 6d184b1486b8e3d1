"""Fetching. The user's git configuration is honoured here, for transport, and nothing prompts."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from imgbuild import events, process
from imgbuild.display import redact
from imgbuild.errors import CheckFailed, MissingResource, Offline
from imgbuild.hashing import digest
from imgbuild.sources.objects import Objects, make_repository

ATTEMPTS = 3

_SETTINGS = {
    "core.hooksPath": os.devnull,
    "fetch.fsckObjects": "false",
    "fetch.prune": "false",
    "fetch.unpackLimit": "1",
    "fetch.writeCommitGraph": "false",
    "maintenance.auto": "false",
}
_UNLESS_SET = {"GIT_ASKPASS": "", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "0"}
_OF_ANOTHER_REPOSITORY = re.compile(r"GIT_(WORK_TREE|INDEX_FILE|NAMESPACE|.*_DIR.*|SHALLOW_FILE)")
_REFUSED = re.compile(
    "not our ref|unadvertised object|couldn't find remote ref|no such remote ref"
    "|does not support shallow|bad object|Cannot obtain needed object|Unable to find"
)
_NO_LOGIN = re.compile("could not read (Username|Password)|Authentication failed|Permission denied")
_NO_REPOSITORY = re.compile(
    "(?i)does not appear to be a git repo|repository .*not (found|exported)"
)
_DAMAGE = re.compile("corrupt|inflate|COLLISION|existing object|does not match index|bad packed")
_EVERYTHING = "--depth=2147483647"  # Git's way to say that a shallow history is to be filled in.


def canonical(url: str) -> str:
    return redact(url).rstrip("/").removesuffix(".git")


class Remotes:
    def __init__(self, objects: Objects, workspace: Path, *, offline: bool = False) -> None:
        self.objects = objects
        self.workspace = workspace
        self.offline = offline

    def fetch(self, url: str, commit: str, hint: str | None = None) -> None:
        """Get a commit's files, and no more history than the server forces on us."""
        self._get(url, commit, hint, "--depth=1", self.objects.has)

    def fetch_history(self, url: str, commit: str, hint: str | None = None) -> None:
        self._get(url, commit, hint, _EVERYTHING, self.objects.has_history)

    def resolve(self, url: str, ref: str) -> str:
        """The commit that a branch, a tag or a short hash stands for today."""
        names = [ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"]
        peeled = [f"refs/tags/{ref}^{{}}", f"{ref}^{{}}"]
        result = self._talk(url, "ls-remote", "--", url, *names, *peeled)
        refs = {line[41:]: line[:40] for line in result.text.splitlines()}
        for name in names:
            if commit := refs.get(f"{name}^{{}}") or refs.get(name):
                return commit
        if commit := self.expand(url, ref):
            return commit
        raise CheckFailed(f"{url} has no branch or tag '{ref}'", "Correct it, or pin a commit.")

    def expand(self, url: str, short: str) -> str | None:
        """The full hash of a commit, if it can be found."""
        if not re.fullmatch(r"[0-9a-f]{4,40}", short):
            return None
        if not self.objects.parse(f"{short}^{{commit}}"):
            with self.objects.store.locked(canonical(url)):
                self._fetch(url, "+refs/*:refs/all/*", _EVERYTHING)
        return self.objects.parse(f"{short}^{{commit}}")

    def _get(
        self, url: str, commit: str, hint: str | None, depth: str, arrived: Callable[[str], bool]
    ) -> None:
        if arrived(commit):
            return
        # Not every server gives out a commit by its hash. Whatever is asked, only the pin is taken.
        asks: list[tuple[str, str | None]] = [(f"+{commit}:refs/pins/{commit}", depth)]
        if hint:
            depths = dict.fromkeys((depth, _EVERYTHING))
            asks += [(f"+{hint}:refs/hints/{commit}", how_deep) for how_deep in depths]
        asks += [("+refs/*:refs/all/*", _EVERYTHING), ("+refs/*:refs/all/*", None)]
        name = canonical(url).rpartition("/")[2]
        with self.objects.store.locked(canonical(url)), events.step(f"fetch {name} {commit[:8]}"):
            for refspec, how_deep in asks:
                if arrived(commit):
                    return
                sent = self._fetch(url, refspec, how_deep) and refspec.startswith(f"+{commit}")
                if sent and not self.objects.has(commit):
                    raise self.objects.damaged(f"{commit} was fetched and cannot be read")
            if not arrived(commit):
                advice = "Check the hash and the URL. If it is gone, load a bundle that has it."
                raise CheckFailed(f"{url} has no commit {commit}", advice)

    def _fetch(self, url: str, refspec: str, depth: str | None) -> bool:
        for stale in self._repository(url).rglob("*.lock"):  # Left by a run that was killed.
            stale.unlink()
        options = ["--progress", "--no-tags", "--no-recurse-submodules", *filter(None, [depth])]
        return self._talk(url, "fetch", *options, "--", url, refspec).ok

    def _repository(self, url: str) -> Path:
        """Each server has its own refs and shallow marks, so that fetches run in parallel."""
        path = self.objects.path / "servers" / digest(canonical(url))[:16]
        make_repository(path)
        return path

    def _talk(self, url: str, *arguments: str) -> process.Result:
        """A server's answer, which may be a refusal. No answer is an error."""
        if self.offline:
            raise Offline(f"the store lacks what is needed from {url}")
        env = {k: v for k, v in os.environ.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(k)}
        env = _UNLESS_SET | env | _NO_PROMPTS
        env["GIT_DIR"] = str(self._repository(url))
        env["GIT_OBJECT_DIRECTORY"] = str(self.objects.path / "objects")
        settings = [word for key, value in _SETTINGS.items() for word in ("-c", f"{key}={value}")]
        for attempt in range(ATTEMPTS):
            process.pause(attempt / 2)
            command = ["git", *settings, *arguments]
            result = process.run_while_talking(command, env=env, cwd=self.workspace)
            if result.ok:
                return result
            self.objects.store.raise_if_disk_full(result.err)
            if _DAMAGE.search(result.err):
                raise self.objects.damaged(_cause(result.err))
            if _REFUSED.search(result.err):
                return result
            if _NO_LOGIN.search(result.err):
                advice = "Check the URL, and give git a credential helper or an ssh key for it."
                raise MissingResource(f"{url} wants a login, or does not exist", advice)
            if _NO_REPOSITORY.search(result.err):
                raise CheckFailed(f"there is no git repository at {url}", "Correct the URL.")
            if result.timed_out:
                break
        advice = "Check the network, or load a bundle made where there is one."
        raise MissingResource(f"cannot reach {url}: {_cause(result.err)}", advice)


def _cause(output: str) -> str:
    lines = re.split(r"[\r\n]+", output)
    line = next((line for line in lines if re.match("fatal:|error:|ssh:", line)), lines[-1])
    return re.sub(r"^(fatal|error): (unable to access '.*?': )?", "", line)
