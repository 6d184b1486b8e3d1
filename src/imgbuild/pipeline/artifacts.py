"""Moves artifacts and the compiler cache between a BuildKit builder and the store."""

import os
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from imgbuild.core import events
from imgbuild.core.display import some
from imgbuild.core.errors import Damaged, Error
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile import artifacts as stages
from imgbuild.dockerfile.render import Rendering
from imgbuild.pipeline.buildkit import BuildKit
from imgbuild.store.compiled import Entry, artifacts, compiler_caches
from imgbuild.store.store import Store

_MAX_CACHES_PER_SOURCE = 3


def stored_artifacts(store: Store, rendering: Rendering) -> dict[str, Entry]:
    """Return the artifacts that the store has for a rendering, by source."""
    entries = {name: artifacts(store).find(key) for name, key in rendering.artifact_keys.items()}
    return {name: entry for name, entry in entries.items() if entry}


def raise_if_damaged(buildkit: BuildKit) -> None:
    """Hash the artifacts of a failed build, and raise if one is damaged.

    Normally the store trusts a file whose modification time is unchanged.
    """
    for source, entry in buildkit.artifacts.items():
        if not buildkit.store.has(entry.sha256, rehash=True):
            raise Damaged(f"the artifact of {source} is damaged", repair=lambda: None)


def save(buildkit: BuildKit, finished: Collection[str], flags: Sequence[str]) -> None:
    """Store the artifacts and compiler caches of the `finished` stages that have no artifact yet.

    A failure is only a warning, since it only slows down a later build.
    """
    store = buildkit.store
    keys = buildkit.rendering.artifact_keys
    unsaved = {
        source: stage
        for source, stage in buildkit.plan.compile_stages.items()
        if stage in finished and source in keys and not artifacts(store).find(keys[source])
    }
    if not unsaved:
        return
    folder = buildkit.scratch / "artifacts"
    try:
        buildkit.build_stage(
            stages.SAVE_STAGE,
            stages.save_stages(unsaved.values(), buildkit.rendering.with_compiler_cache),
            output=folder,
            flags=flags,
            cached=lambda step: step.stage.compiles,  # Never compile again just to save.
        )
    except Error as error:
        events.warn(Warn.SLOWER, f"the artifact of {some([*unsaved])} is not kept: {error.message}")
        return
    for source, stage in unsaved.items():
        if (artifact := folder / f"{stage}.tar").exists():
            artifacts(store).add(keys[source], source, artifact)
        if (cache := folder / f"{stage}.cache.tar").exists():
            compiler_caches(store).add(f"{buildkit.plan.recipe.record} {source}", source, cache)


def fill_compiler_cache(buildkit: BuildKit) -> None:
    """Load the cache entries of the latest compiles of the same sources, from any release."""
    caches = compiler_caches(buildkit.store)
    entries = caches.entries()
    hashes = set()
    for source in buildkit.plan.compile_stages.keys() - buildkit.artifacts.keys():
        of_source = (entry for entry in entries if entry.source == source)
        intact = (entry for entry in of_source if buildkit.store.has(entry.sha256))
        hashes |= {entry.sha256 for entry in islice(intact, _MAX_CACHES_PER_SOURCE)}
    _unpack_into_cache(buildkit, hashes, "old.tar")


def add_to_compiler_cache(buildkit: BuildKit, files: Collection[Path]) -> None:
    """Add the cache entries that workers have made to a builder's compiler cache."""
    _unpack_into_cache(buildkit, set(map(buildkit.store.admit, files)), "new.tar")


def _unpack_into_cache(buildkit: BuildKit, hashes: set[str], name: str) -> None:
    """Unpack stored tar files into the builder's compiler cache.

    `name` decides which entry wins a conflict: see `fill_cache_stage`. A failure is only a warning,
    except on a worker, which is then skipped.
    """
    if not hashes:
        return
    folder = buildkit.store.lay_out([(sha256, name) for sha256 in sorted(hashes)])
    added = stages.fill_cache_stage(buildkit.plan.compiler_cache, nonce=os.urandom(8).hex())
    try:
        buildkit.build_stage(stages.CACHE_STAGE, added, inputs={"caches": str(folder)})
    except Error as error:
        if buildkit.worker:
            raise
        events.warn(Warn.SLOWER, f"the compiler cache could not be filled: {error.message}")
