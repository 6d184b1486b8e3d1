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
from imgbuild.core.retry import Fault, Retryable, Service
from imgbuild.inputs.git.objects import Objects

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

    @classmethod
    def of(cls, result: process.Result) -> "Reply":
        trace = "\n".join(_TRACE_LINE.findall(result.err))
        err = _TRACE_LINE.sub("", result.err).strip()
        return cls(result.ok, result.text, err, trace)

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
        return retry.retry_after_in(self.trace)

    @property
    def is_throttled(self) -> bool:
        statuses = re.findall(r"Recv header: HTTP/\S+ (\d+)", self.trace)
        says_so = retry.fault_in(self.cause) is Fault.THROTTLED
        return bool("429" in statuses or self.retry_after or says_so)

    @property
    def wants_login(self) -> bool:
        """GitHub wants one for a private or missing repository, and a public one under load."""
        return bool(_NO_CREDENTIALS.search(self.err))


@dataclass(frozen=True)
class Transport:
    objects: Objects
    workspace: Path
    offline: bool
    given_up: set[str] = field(default_factory=set)
    """Servers and URLs whose retries ran out. From then on they get only one attempt."""

    def talk(
        self, url: str, arguments: Sequence[str], env: Mapping[str, str], *, waits: bool = True
    ) -> Reply:
        """Return the server's reply, even a refusal. Raise if there is none."""
        if self.offline:
            raise Offline(f"the store is missing objects from {url}")
        login: dict[str, str] = {}

        def attempt() -> Reply:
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
                login.update(self._login(url, reply))
                if login and not reply.retry_after:
                    return attempt()
            raise _failure(url, reply)

        return retry.with_retries(attempt, self.given_up) if waits else attempt()

    def _login(self, url: str, reply: Reply) -> dict[str, str]:
        """Return settings that make git send the user's login for this URL at once.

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
            timeout=retry.silence_limit(),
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
        limit = retry.silence_limit()
        return Reply.of(
            process.run_until_silent(command, env=env, cwd=self.workspace, silence=limit)
        )


def _environment() -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not _NOT_INHERITED.fullmatch(k)}
    return _UNLESS_SET | inherited | _NO_PROMPTS


def _server(url: str) -> str:
    return urlsplit(redact(url)).netloc or redact(url)


def _failure(url: str, reply: Reply) -> Error:
    way_out = "use a mirror as the URL, or load a bundle"
    if reply.is_throttled:
        server = Service(_server(url), way_out, f"authenticate: {_HOW_TO_LOG_IN}")
        message = f"{url} is throttling requests: {reply.cause}"
        return server.failure(message, Fault.THROTTLED, reply.retry_after)
    if reply.wants_login or _WRONG_CREDENTIALS.search(reply.err):
        message = f"{url} requires authentication, or does not exist"
        advice = f"Check the URL, and authenticate: {_HOW_TO_LOG_IN}."
        if not reply.wants_login:
            return MissingResource(message, advice)
        advice += " A public repository answers so too while anonymous fetches are throttled."
        return Retryable(message, advice, redact(url), Fault.WANTS_LOGIN)
    if _NO_REPOSITORY.search(reply.err):
        return CheckFailed(f"there is no git repository at {url}", "Correct the URL.")
    repository = Service(redact(url), way_out)
    if _BAD_OBJECTS.search(reply.err):
        first = re.search(r"(?:fatal|error): (.*)", reply.err)
        message = f"{url} cannot send its objects: {first[1].strip() if first else reply.cause}"
        return repository.failure(message, Fault.SERVER_ERROR)
    fault = retry.fault_in(reply.cause) or Fault.UNREACHABLE
    return repository.failure(f"cannot reach {url}: {reply.cause}", fault)
