"""The stages that pack a compile's output as an artifact, and unpack it in place of the compile.

They are not templates that a workspace could override, since the build key does not cover them.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from imgbuild.dockerfile.syntax import Stage, read_stages, replace_stages
from imgbuild.recipe.stage_name import Part, StageName

CACHE_STAGE = "compiler-cache"
SAVE_STAGE = "artifacts"

_IN_AN_ARTIFACT = re.compile(r"/out|/made(/out|/listings|/notes(/\w+)?)?")
_TAR_OPTIONS = (
    "--numeric-owner --xattrs --xattrs-include='user.*' --xattrs-include=security.capability"
)


def replaceable_stages(stages: Sequence[Stage], compiling: Collection[str]) -> frozenset[str]:
    """Return the compiling stages that an artifact can replace.

    Those are the stages from which other stages take only paths that an artifact holds.
    """
    taken = {pair for stage in stages for pair in stage.takes}
    if any(name.isdecimal() for name, _ in taken):
        return frozenset()  # The keys do not follow a stage that is named by its number.
    if any("." in stage.files for stage in stages):
        return frozenset()  # Such a stage could see that the Dockerfile has changed.
    needed_whole = {name for name, path in taken if not _IN_AN_ARTIFACT.fullmatch(path)}
    return frozenset({*compiling} - needed_whole)


def context_name(stage: str) -> str:
    """Return the named context that holds a stage's artifact, in a folder named by its hash."""
    return f"{stage}.artifact"


def with_artifacts(dockerfile: str, hashes: Mapping[StageName, str]) -> str:
    """Return a Dockerfile in which some stages unpack an artifact, and skip their dry runs.

    `hashes` has the hash of each such stage's artifact.
    """
    texts: dict[str, str] = {}
    for stage, sha256 in hashes.items():
        unpack, dry_run = stage.with_part(Part.UNPACK), stage.with_part(Part.DRY_RUN)
        file = f"/in/{sha256}/*.tar"
        texts[stage] = _root_stage(unpack) + (
            f"RUN --network=none --mount=from={context_name(stage)},target=/in"
            f" echo {sha256} {file} | sha256sum --check --quiet && rm -rf /made /out"
            f" && tar {_TAR_OPTIONS} --extract --file {file} --directory /\n"
            f"FROM {unpack} AS {stage}\n"
        )
        texts[dry_run] = _root_stage(dry_run) + "WORKDIR /made/passed\n"
        reference = stage.with_part(Part.REFERENCE)
        texts[reference] = _root_stage(reference)
    return replace_stages(dockerfile, read_stages(dockerfile), texts) if texts else dockerfile


def save_stages(stages: Collection[StageName], with_compiler_cache: Collection[str]) -> str:
    """Return the stages that export STAGE.tar, and STAGE.cache.tar if the compiler cache was used.

    A stage that compiled for the build machine's own processor gets no STAGE.tar, since the stage
    key does not cover the processor.
    """
    savers = {stage: stage.with_part(Part.SAVE) for stage in stages}
    text = ""
    for stage, saver in savers.items():
        # Start from the stage where possible. BuildKit hashes every file of a stage that is
        # mounted, and a toolchain is gigabytes.
        if stage in with_compiler_cache:
            text += f"FROM {stage} AS {saver}\nUSER 0\nRUN --network=none cd /"
        else:  # This stage may have no shell, so it has to be mounted.
            text += f"{_root_stage(saver)}RUN --network=none --mount=from={stage},target=/in cd /in"
        text += (
            " && mkdir -p /saved/files"
            " && if [ ! -e ccache.native-cpu ];"
            f" then tar {_TAR_OPTIONS} --sort=name --pax-option=delete=atime,delete=ctime"
            f" --create --file /saved/files/{stage}.tar $(ls -d made out 2>/dev/null); fi"
            " && if [ -d ccache.used ];"
            f" then tar -cf /saved/files/{stage}.cache.tar -C ccache.used .; fi\n"
        )
    copies = (f"COPY --from={saver} /saved/files/ /\n" for saver in savers.values())
    return f"{text}FROM scratch AS {SAVE_STAGE}\n{''.join(copies)}"


def fill_cache_stage(cache: str, nonce: str) -> str:
    """Return a stage that unpacks the context `caches` into the compiler cache.

    The entries of an `old.tar` never overwrite the cache's own. Those that a worker made do.
    `nonce` keeps BuildKit from skipping the step as cached.
    """
    return _root_stage(CACHE_STAGE) + (
        f"RUN --network=none --mount=type=cache,id={cache},target=/ccache,sharing=locked"
        f" --mount=from=caches,target=/in : {nonce} && for file in /in/*/*.tar; do"
        " case $file in */old.tar) keep=--skip-old-files ;; *) keep= ;; esac;"
        " tar $keep -xf $file -C /ccache || exit; done\n"
    )


def _root_stage(stage: str) -> str:
    """Return the first lines of a stage that runs in the base, as root."""
    return f"FROM base AS {stage}\nUSER 0\nWORKDIR /\n"
