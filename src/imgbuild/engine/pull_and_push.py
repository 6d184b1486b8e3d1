"""Pulls and pushes images, with retries, and notices when a registry stalls.

The engine goes on answering while its registry is silent, so only the progress can show a stall.
`docker` prints progress only to a terminal, and so it is given one. The API would report it too,
but only the command knows the user's logins.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from imgbuild.core import retry
from imgbuild.core.display import redact
from imgbuild.core.errors import MissingResource
from imgbuild.core.retry import Fault, Service
from imgbuild.engine.errors import Stalled
from imgbuild.engine.image import full_name
from imgbuild.engine.transport import Transport, last_line

_CURSOR_MOVEMENT = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_LAYER_STATE = re.compile(r"([0-9a-f]{12}): ([A-Za-z ]+[a-z])")
_WAITING_FOR_REGISTRY = {"Pulling fs layer", "Waiting", "Downloading"}
_WORKING_LOCALLY = {"Verifying Checksum", "Extracting"}


def registry_of(reference: str, way_out: str = "load a bundle that has the image") -> Service:
    host = full_name(reference).partition("/")[0]
    if host == "docker.io":
        return Service("Docker Hub", way_out, "raise your limit by logging in: docker login")
    return Service(host, way_out, f"raise your limit by logging in: docker login {host}")


def pull(engine: Transport, reference: str, platform: str | None) -> None:
    options = [f"--platform={platform}"] if platform else []
    registry = registry_of(reference)
    advice = f"Check the name, your login for {registry.name}, and the network."
    retry.with_retries(lambda: _transfer(engine, "pull", options, reference, registry, advice))


def push(engine: Transport, tag: str) -> None:
    registry = registry_of(tag, "push to another registry")
    advice = "Check 'docker login', and run the build again. What it has built is kept."
    retry.with_retries(lambda: _transfer(engine, "push", [], tag, registry, advice))


class PullProgress:
    """Follows the lines that `docker pull` prints to a terminal."""

    def __init__(self) -> None:
        self._lines: set[str] = set()
        self._layer_states: dict[str, str] = {}

    def is_new(self, line: str) -> bool:
        """Take in a line. The containerd store repeats its lines while nothing moves."""
        if layer := _LAYER_STATE.match(line):
            self._layer_states[layer[1]] = layer[2]
        is_new = line not in self._lines
        self._lines.add(line)
        return is_new

    @property
    def waits_for_registry(self) -> bool:
        """False while a layer is unpacked, which may print nothing for minutes."""
        states = set(self._layer_states.values())
        is_downloading = states & _WAITING_FOR_REGISTRY and not states & _WORKING_LOCALLY
        return bool(is_downloading) or not self._lines


def _transfer(
    engine: Transport,
    action: str,
    options: list[str],
    reference: str,
    registry: Service,
    advice_if_refused: str,
) -> None:
    progress = PullProgress()

    def longest_pause() -> float:
        # A push gets the long pause, since a registry is silent while it stores a large layer.
        is_download = action == "pull" and progress.waits_for_registry
        return retry.busy_silence_limit() if is_download else retry.LONGEST_PAUSE_IN_TRANSFER

    watchdog = engine.watchdog(longest_pause())
    failure = f"cannot {action} {reference}"
    our_end, their_end = (os.fdopen(end, "r+b", buffering=0) for end in os.openpty())
    with our_end, their_end, tempfile.TemporaryFile() as errors:
        arguments = [action, *options, "--", reference]
        try:
            with engine.spawn(
                *arguments, stdout=their_end, stderr=errors, watchdog=watchdog
            ) as child:
                their_end.close()
                for line in _lines(our_end):
                    if progress.is_new(line):
                        watchdog.note_progress()
                    watchdog.longest_pause = longest_pause()
                if child.wait() == 0:
                    return
        except Stalled:
            message = f"{failure}: no progress in {watchdog.longest_pause:g} s"
            raise registry.failure(message, Fault.SILENT) from None
        errors.seek(0)
        output = redact(errors.read().decode(errors="replace"))
    engine.raise_if_engine_failed(output)
    message = f"{failure}: {last_line(output)}"
    if fault := retry.fault_in(output):
        raise registry.failure(message, fault, retry.retry_after_in(output))
    raise MissingResource(message, advice_if_refused)


def _lines(terminal: IO[bytes]) -> Iterator[str]:
    unfinished = ""
    with suppress(OSError):  # Linux reports the end of a terminal's output as an error.
        while block := terminal.read(1 << 16):
            *lines, unfinished = re.split(r"[\r\n]", unfinished + block.decode(errors="replace"))
            yield from filter(None, (_CURSOR_MOVEMENT.sub("", line).strip() for line in lines))
