"""The stage for `imgbuild shell`: a copy of another stage, up to one of its RUN commands."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from imgbuild.dockerfile.syntax import STEPS, Stage, mount_options, parts

STAGE = "imgbuild-shell"
COMMAND = "/imgbuild/rerun"
START = "/imgbuild/start-shell"

_UNPACKS_SDIST = re.compile(r"(.* /in/sdist/.*?)&& (bash /imgbuild/compile\.sh .*)")

# The sources are unpacked once and never removed, so that the command keeps the user's edits.
_START_SCRIPT = """\
export IMGBUILD_KEEP_SOURCES=1
if [ -f /imgbuild/unpack.sh ]; then
  bash /imgbuild/unpack.sh && : >/imgbuild/unpack.sh
  cd /src/*/
fi
exec "$(command -v bash || echo sh)"
"""


@dataclass(frozen=True)
class ShellStage:
    """The text of the stage, the files that it adds to the context, and the command to rerun."""

    text: str
    files: dict[str, bytes]
    command: str
    has_network: bool


def shell_stage(stage: Stage, steps_after: int | None, nonce: str) -> ShellStage:
    """Return a stage that stops just before a RUN, with copies of what that RUN mounts.

    It is the RUN that has `steps_after` steps after it, or else the last one. `nonce` keeps
    BuildKit from reusing an older copy of a cache.
    """
    keywords = [parts(instruction)[0] for instruction in stage.instructions]
    steps = [index for index, keyword in enumerate(keywords) if keyword in STEPS]
    runs = [index for index in steps if keywords[index] == "RUN"]
    index = next((i for i in runs if len(steps[steps.index(i) + 1 :]) == steps_after), runs[-1])
    _, flags, command = parts(stage.instructions[index])
    if command.startswith('["'):
        command = shlex.join(json.loads(command))
    elif command.startswith("<<"):
        command = f"sh {command}"

    lines = [f"FROM {parts(stage.instructions[0])[2].split()[0]} AS {STAGE}"]
    lines += stage.instructions[1:index]
    for mount in (value for flag, value in flags if flag == "mount"):
        lines += _copy_instructions(mount_options(mount), nonce)
    lines.append(f"COPY --chmod=755 {STAGE}/ /imgbuild/")
    scripts = {START: _START_SCRIPT}
    # Split off the unpacking of a source distribution, so that it runs only once.
    if sdist := _UNPACKS_SDIST.fullmatch(command):
        scripts["unpack.sh"], command = sdist[1], f"cd /src/* && {sdist[2]}"
    # Remove the results of an earlier run, which are where this one will move its own.
    scripts[COMMAND] = f"#!/bin/sh\nrm -rf /made/out /made/notes\n{command}\n"
    files = {f"{STAGE}/{path.rpartition('/')[2]}": text.encode() for path, text in scripts.items()}
    return ShellStage("\n".join(lines), files, command, ("network", "none") not in flags)


def _copy_instructions(mount: Mapping[str, str], nonce: str) -> Iterator[str]:
    """Yield the instructions that replace a mount with a copy.

    A cache is copied too, so that nothing done in the shell can reach an image.
    """
    kind = mount.get("type", "bind")
    target = mount.get("target") or mount.get("dst") or mount.get("destination") or ""
    # Skip `dry-runs`. A compile mounts it only to wait, and a dry run may be what failed.
    if kind == "bind" and mount.get("from") != "dry-runs":
        origin = f"--from={mount['from']} " if "from" in mount else ""
        source = mount.get("source") or mount.get("src") or "/"
        yield f"COPY {origin}{json.dumps([source, target])}"
    elif kind == "cache":
        cache = f"--mount=type=cache,id={mount.get('id', target)},target=/imgbuild-cache"
        folder = shlex.quote(target)
        copy = f"mkdir -p {folder} && cp -a /imgbuild-cache/. {folder}"
        sharing = mount.get("sharing", "shared")
        yield f"RUN --network=none {cache},sharing={sharing} : {nonce} && {copy}"
    elif kind == "tmpfs":
        yield f"RUN --network=none mkdir -p {shlex.quote(target)}"
