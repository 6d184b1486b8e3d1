"""Cache keys for stages and images, computed from the rendered Dockerfile and context."""

import re
from collections.abc import Mapping, Sequence

from imgbuild.core.hashing import digest, sha256
from imgbuild.dockerfile.syntax import Stage

_JOB_CEILING = re.compile(r"^(ENV TORCH_CUDA_ARCH_LIST=\S+) MAX_JOBS=\d+$")
_WAITED_FOR = "dry-runs"  # A compile mounts this stage only to run after it.


def build_key(files: Mapping[str, bytes]) -> str:
    """A digest of a whole context, whose Dockerfile and lists name every other input by hash."""
    return digest({name: sha256(content) for name, content in files.items()})


def stage_keys(
    stages: Sequence[Stage], files: Mapping[str, bytes], inputs: Mapping[str, object]
) -> dict[str, str]:
    """For each stage, a digest of its text, the files that it mounts, and the keys of its inputs.

    `inputs` holds the content of each stage that only fetches. How it is fetched does not count.
    """
    hashes = {name: sha256(content) for name, content in files.items()}
    keys: dict[str, str] = {}
    for stage in stages:
        if stage.name in inputs:
            keys[stage.name] = digest(inputs[stage.name])
            continue
        text = [_JOB_CEILING.sub(r"\1", instruction) for instruction in stage.instructions]
        if any(instruction.upper().startswith("ARG") for instruction in text):
            text += stages[
                0
            ].instructions  # An argument's default may stand before the first stage.
        mounted = {name: hashes[name] for path in stage.files for name in below(path, hashes)}
        used = {name: keys.get(name) for name in stage.uses if name != _WAITED_FOR}
        keys[stage.name] = digest(text, mounted, used)
    return keys


def below(path: str, names: Mapping[str, object]) -> list[str]:
    """The names that a file or folder of the context stands for."""
    if path in names:
        return [path]
    return [name for name in names if path == "." or name.startswith(f"{path}/")]
