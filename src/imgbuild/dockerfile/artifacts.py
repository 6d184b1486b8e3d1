"""The stages that take a compile's output to the store, and put it back in the compile's place.

No workspace can replace them, since they are no part of the build key.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from imgbuild.dockerfile.syntax import Stage, read_stages, replace_stages
from imgbuild.recipe.stage_name import Part, StageName

CACHE_STAGE = "compiler-cache"
SAVE_STAGE = "artifacts"

_IN_AN_ARTIFACT = re.compile(r"/out|/made(/out|/listings|/notes(/\w+)?)?")
_ATTRIBUTES = (
    "--numeric-owner --xattrs --xattrs-include='user.*' --xattrs-include=security.capability"
)


def replaceable(stages: Sequence[Stage], compiling: Collection[str]) -> frozenset[str]:
    """The compiling stages from which other stages take only what an artifact holds."""
    taken = {pair for stage in stages for pair in stage.takes}
    if any(name.isdecimal() for name, _ in taken):
        return frozenset()  # The keys do not follow a stage that is named by its number.
    if any("." in stage.files for stage in stages):
        return frozenset()  # Such a stage could see that the Dockerfile has changed.
    needed_whole = {name for name, path in taken if not _IN_AN_ARTIFACT.fullmatch(path)}
    return frozenset({*compiling} - needed_whole)


def input_of(stage: str) -> str:
    """The named context that holds a stage's artifact, in a folder named by its hash."""
    return f"{stage}.artifact"


def with_artifacts(dockerfile: str, hashes: Mapping[StageName, str]) -> str:
    """Unpack an artifact in the place of each of some stages, and skip its dry run."""
    texts: dict[str, str] = {}
    for stage, sha256 in hashes.items():
        unpack, dry_run = stage.with_part(Part.UNPACK), stage.with_part(Part.DRY_RUN)
        file = f"/in/{sha256}/*.tar"
        texts[stage] = _as_root(unpack) + (
            f"RUN --network=none --mount=from={input_of(stage)},target=/in"
            f" echo {sha256} {file} | sha256sum --check --quiet && rm -rf /made /out"
            f" && tar {_ATTRIBUTES} --extract --file {file} --directory /\n"
            f"FROM {unpack} AS {stage}\n"
        )
        texts[dry_run] = _as_root(dry_run) + "WORKDIR /made/passed\n"
    return replace_stages(dockerfile, read_stages(dockerfile), texts) if texts else dockerfile


def saving(stages: Collection[StageName], with_compiler_cache: Collection[str]) -> str:
    """A last stage with STAGE.tar for each stage, and STAGE.cache.tar if it used the cache.

    There is no STAGE.tar of code for the builder's own processor, which the key does not know.
    """
    savers = {stage: stage.with_part(Part.SAVE) for stage in stages}
    text = ""
    for stage, saver in savers.items():
        # BuildKit hashes every file of a stage that is mounted, and a toolchain is gigabytes.
        if stage in with_compiler_cache:
            text += f"FROM {stage} AS {saver}\nUSER 0\nRUN --network=none cd /"
        else:  # It may have no shell.
            text += f"{_as_root(saver)}RUN --network=none --mount=from={stage},target=/in cd /in"
        text += (
            " && mkdir -p /saved/files"
            " && if [ ! -e ccache.native-cpu ];"
            f" then tar {_ATTRIBUTES} --sort=name --pax-option=delete=atime,delete=ctime"
            f" --create --file /saved/files/{stage}.tar $(ls -d made out 2>/dev/null); fi"
            " && if [ -d ccache.used ];"
            f" then tar -cf /saved/files/{stage}.cache.tar -C ccache.used .; fi\n"
        )
    copies = (f"COPY --from={saver} /saved/files/ /\n" for saver in savers.values())
    return f"{text}FROM scratch AS {SAVE_STAGE}\n{''.join(copies)}"


def filling_cache(cache: str, nonce: str) -> str:
    """A last stage that unpacks the context `caches` into the compiler cache.

    An entry of an old copy gives way to the cache's own, and one that a worker made replaces it.
    """
    return _as_root(CACHE_STAGE) + (
        f"RUN --network=none --mount=type=cache,id={cache},target=/ccache,sharing=locked"
        f" --mount=from=caches,target=/in : {nonce} && for file in /in/*/*.tar; do"
        " case $file in */old.tar) keep=--skip-old-files ;; *) keep= ;; esac;"
        " tar $keep -xf $file -C /ccache || exit; done\n"
    )


def _as_root(stage: str) -> str:
    return f"FROM base AS {stage}\nUSER 0\nWORKDIR /\n"
