"""Runs git against remote servers, with the user's git configuration and no prompts."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from imgbuild.core import process, retry
from imgbuild.core.display import redact
from imgbuild.core.errors import CheckFailed, Error, MissingResource, Offline
from imgbuild.inputs.git.objects import Objects

ATTEMPTS = 3
_ATTEMPTS_WITHOUT_LOGIN = 4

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
# Git shows a reply's headers only in its trace. That stays in memory, and out of every message.
_TRACING = {"GIT_TRACE_CURL": "2", "GIT_TRACE_CURL_NO_DATA": "1", "GIT_TRACE_REDACT": "1"}
_TRACE_LINE = re.compile(r"\d\d:\d\d:\d\d\.\d{6} \S+:\d+ +(.*)\n?")
_NOT_INHERITED = re.compile(
    r"GIT_(WORK_TREE|INDEX_FILE|NAMESPACE|.*_DIR.*|SHALLOW_FILE|TRACE_BARE|CURL_VERBOSE)"
)
_REFUSED = re.compile(
    "not our ref|unadvertised object|couldn't find remote ref|no such remote ref"
    r"|does not support shallow|bad object|Cannot obtain needed object|Unable to find"
    r"|want \w+ not valid"
)
_THROTTLED = re.compile("(?i)temporarily limiting|rate limit|too many requests")
_NO_CREDENTIALS = re.compile("could not read (Username|Password)")
_WRONG_CREDENTIALS = re.compile("Authentication failed|Permission denied")
_NO_REPOSITORY = re.compile(
    "(?i)does not appear to be a git repo|repository .*not (found|exported)"
)
_BAD_OBJECTS = re.compile("corrupt|inflate|COLLISION|existing object|does not match index|bad pack")
_FROM_THE_SERVER = re.compile(r"^(remote:|fatal: remote error:).*", re.MULTILINE)
_SERVER_GAVE_UP = "corruption on the remote side"
_HOW_TO_LOG_IN = (
    "give git a credential helper (for GitHub: gh auth login, then gh auth setup-git), "
    "or use an ssh URL and key"
)


@dataclass(frozen=True)
class Reply:
    """What git printed, with its trace set apart."""

    ok: bool
    text: str
    err: str
    trace: str
    timed_out: bool

    @classmethod
    def of(cls, result: process.Result) -> "Reply":
        trace = "\n".join(_TRACE_LINE.findall(result.err))
        err = _TRACE_LINE.sub("", result.err).strip()
        return cls(result.ok, result.text, err, trace, result.timed_out)

    @property
    def own_err(self) -> str:
        """The error output without the server's messages, which say nothing about this machine."""
        # Over ssh and from a local path, some lines of a server that gives up have no prefix.
        return "" if _SERVER_GAVE_UP in self.err else _FROM_THE_SERVER.sub("", self.err)

    @property
    def cause(self) -> str:
        lines = re.split(r"[\r\n]+", self.err)
        line = next((line for line in lines if re.match("fatal:|error:|ssh:", line)), lines[-1])
        return re.sub(r"^(fatal|error): (unable to access '.*?': )?", "", line)

    @property
    def retry_after(self) -> float:
        headers = re.findall(r"(?i)Recv header: retry-after: *(.*)", self.trace)
        return retry.retry_after(headers[-1].strip()) if headers else 0

    @property
    def is_throttled(self) -> bool:
        statuses = re.findall(r"Recv header: HTTP/\S+ (\d+)", self.trace)
        return bool("429" in statuses or self.retry_after or _THROTTLED.search(self.cause))

    @property
    def wants_login(self) -> bool:
        """GitHub says so for a private repository, a missing one, and a public one under load."""
        return bool(_NO_CREDENTIALS.search(self.err))


@dataclass(frozen=True)
class Transport:
    objects: Objects
    workspace: Path
    offline: bool
    out_of_retries: set[str] = field(default_factory=set)
    """Servers and URLs whose retries ran out. From then on they get only one attempt."""

    def talk(
        self, url: str, arguments: Sequence[str], env: Mapping[str, str], *, waits: bool = True
    ) -> Reply:
        """Return the server's reply, even a refusal. Raise if there is none."""
        if self.offline:
            raise Offline(f"the store is missing objects from {url}")
        attempt = 0
        login: dict[str, str] = {}
        while True:
            reply = self._run(arguments, {**env, **login})
            if reply.ok:
                return reply
            self.objects.store.raise_if_disk_full(reply.own_err)
            # Git has the same words for bad objects that it is sent, so the store is examined.
            if _BAD_OBJECTS.search(reply.own_err) and any(self.objects.corrupt_files()):
                raise self.objects.damaged(reply.cause)
            if _REFUSED.search(reply.err) and _SERVER_GAVE_UP not in reply.err:
                return reply
            if reply.is_throttled and not login:
                login = self._login(url, reply)
                if login and not reply.retry_after:
                    continue
            if not self._wait(url, reply, attempt, waits=waits):
                raise _failure(url, reply)
            attempt += 1

    def _wait(self, url: str, reply: Reply, attempt: int, *, waits: bool) -> bool:
        """Wait for the next attempt. False if there is to be none."""
        if reply.is_throttled or reply.wants_login:
            who = _server(url) if reply.is_throttled else redact(url)
            why = "is throttling requests" if reply.is_throttled else "wants a login"
            is_last = not reply.is_throttled and attempt + 1 >= _ATTEMPTS_WITHOUT_LOGIN
            goes_on = waits and not is_last and who not in self.out_of_retries
            if goes_on and retry.wait(f"{who} {why}", attempt, reply.retry_after):
                return True
            self.out_of_retries.add(who)
            return False
        is_final = _WRONG_CREDENTIALS.search(reply.err) or _NO_REPOSITORY.search(reply.err)
        if is_final or reply.timed_out or attempt + 1 >= ATTEMPTS:
            return False
        process.pause((attempt + 1) / 2)
        return True

    def _login(self, url: str, reply: Reply) -> dict[str, str]:
        """Settings that send the user's login for this URL unasked.

        Git sends one only after a 401, and a server that throttles a public repository sends none.
        """
        if not url.startswith(("http://", "https://")) or "header: Authorization" in reply.trace:
            return {}
        redirects = re.findall(r"(?i)Recv header: location: *(http\S+)", reply.trace)
        if any(_server(target) != _server(url) for target in redirects):
            return {}  # Git would send the header there too.
        env = _environment() | {"GIT_DIR": str(self.objects.path)}
        result = process.run(
            ["git", "credential", "fill"],
            env=env,
            cwd=self.workspace,
            feed=f"url={url}\n".encode(),
            timeout=process.network_timeout(),
            detached=True,
        )
        if not result.ok:
            return {}
        given = dict(line.partition("=")[::2] for line in result.text.splitlines())
        secret = b64encode(f"{given['username']}:{given['password']}".encode()).decode()
        # In the environment, where `ps` does not show it.
        number = int(env.get("GIT_CONFIG_COUNT") or 0)
        return {
            "GIT_CONFIG_COUNT": str(number + 1),
            f"GIT_CONFIG_KEY_{number}": f"http.{redact(url)}.extraHeader",
            f"GIT_CONFIG_VALUE_{number}": f"Authorization: Basic {secret}",
        }

    def _run(self, arguments: Sequence[str], env: Mapping[str, str]) -> Reply:
        settings = [word for key, value in _SETTINGS.items() for word in ("-c", f"{key}={value}")]
        command = ["git", *settings, *arguments]
        env = {**_environment(), **_TRACING, **env}
        return Reply.of(process.run_with_idle_timeout(command, env=env, cwd=self.workspace))


def _environment() -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not _NOT_INHERITED.fullmatch(k)}
    return _UNLESS_SET | inherited | _NO_PROMPTS


def _server(url: str) -> str:
    return urlsplit(redact(url)).netloc or redact(url)


def _failure(url: str, reply: Reply) -> Error:
    if reply.is_throttled:
        when = f"in {reply.retry_after:.0f} s" if reply.retry_after else "later"
        advice = f"Try again {when}, or authenticate: {_HOW_TO_LOG_IN}."
        return MissingResource(f"{url} is throttling requests: {reply.cause}", advice)
    if reply.wants_login or _WRONG_CREDENTIALS.search(reply.err):
        advice = f"Check the URL, and authenticate: {_HOW_TO_LOG_IN}."
        if reply.wants_login:
            advice += " A public repository answers so too while anonymous fetches are throttled."
        return MissingResource(f"{url} requires authentication, or does not exist", advice)
    if _NO_REPOSITORY.search(reply.err):
        return CheckFailed(f"there is no git repository at {url}", "Correct the URL.")
    if _BAD_OBJECTS.search(reply.err):
        first = re.search(r"(?:fatal|error): (.*)", reply.err)
        message = f"{url} cannot send its objects: {first[1].strip() if first else reply.cause}"
        advice = "The fault is the server's. Try again later, use a mirror, or load a bundle."
        return MissingResource(message, advice)
    advice = "Check the network, or load a bundle made where there is one."
    return MissingResource(f"cannot reach {url}: {reply.cause}", advice)
