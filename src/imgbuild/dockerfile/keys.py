"""Cache keys for stages and images, computed from the rendered Dockerfile and context."""

import re
from collections.abc import Mapping, Sequence

from imgbuild.core.hashing import digest, sha256
from imgbuild.dockerfile.syntax import Stage

# MAX_JOBS does not change what a stage produces, so stage keys leave it out.
_JOB_CEILING = re.compile(r"^(ENV TORCH_CUDA_ARCH_LIST=\S+) MAX_JOBS=\d+$")
_ORDERING_STAGE = "dry-runs"  # A compile mounts this stage only to run after it.


def build_key(files: Mapping[str, bytes]) -> str:
    """Return a digest of a whole context. Its files name every other input by hash."""
    return digest({name: sha256(content) for name, content in files.items()})


def stage_keys(
    stages: Sequence[Stage], files: Mapping[str, bytes], inputs: Mapping[str, object]
) -> dict[str, str]:
    """Return a digest for each stage: of its text, its files, and the keys of the stages it uses.

    `inputs` describes the content of each stage that only fetches. How it is fetched does not
    count.
    """
    hashes = {name: sha256(content) for name, content in files.items()}
    keys: dict[str, str] = {}
    for stage in stages:
        if stage.name in inputs:
            keys[stage.name] = digest(inputs[stage.name])
            continue
        text = [_JOB_CEILING.sub(r"\1", instruction) for instruction in stage.instructions]
        if any(instruction.upper().startswith("ARG") for instruction in text):
            # An argument's default may stand before the first FROM.
            text += stages[0].instructions
        mounted = {name: hashes[name] for path in stage.files for name in _files_at(path, hashes)}
        used = {name: keys.get(name) for name in stage.uses if name != _ORDERING_STAGE}
        keys[stage.name] = digest(text, mounted, used)
    return keys


def _files_at(path: str, names: Mapping[str, object]) -> list[str]:
    """Return the names that a file or folder of the context stands for."""
    if path in names:
        return [path]
    return [name for name in names if path == "." or name.startswith(f"{path}/")]
