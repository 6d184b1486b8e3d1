"""Moves compiled output and the compiler cache between a builder and the store."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from imgbuild.context import Context
from imgbuild.core import events
from imgbuild.core.display import some
from imgbuild.core.errors import Damaged, Error
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile import artifacts as stages
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine.builder import Builder
from imgbuild.pipeline.run import Run
from imgbuild.store.compiled import Entry, artifacts, compiler_caches
from imgbuild.store.files import Store

_CACHES_FOR_A_SOURCE = 3


def stored_artifacts(store: Store, rendering: Rendering) -> dict[str, Entry]:
    """The artifacts that the store has for a rendering, by source."""
    found = {name: artifacts(store).find(key) for name, key in rendering.artifact_keys.items()}
    return {name: entry for name, entry in found.items() if entry}


def as_built(context: Context, rendering: Rendering, scratch: Path) -> Run:
    """A run on the engine's own builder, for taking parts of a finished build from its cache."""
    stored = stored_artifacts(context.store, rendering)
    return Run(replace(context, offline=True), rendering, Builder(context.engine), scratch, stored)


def raise_if_damaged(run: Run) -> None:
    """Rehash the artifacts after a failed build. The store normally trusts a file's time."""
    for source, entry in run.artifacts.items():
        if not run.context.store.has(entry.sha256, rehash=True):
            raise Damaged(f"the artifact of {source} is damaged", repair=lambda: None)


def save(run: Run, finished: Collection[str], flags: Sequence[str]) -> None:
    """Store the output of the finished stages. A failure only slows down a later build."""
    store = run.context.store
    keys = run.rendering.artifact_keys
    wanted = {
        source: stage
        for source, stage in run.plan.compile_stages.items()
        if stage in finished and source in keys and not artifacts(store).find(keys[source])
    }
    if not wanted:
        return
    folder = run.scratch / "artifacts"
    try:
        run.build_stage(
            stages.SAVE_STAGE,
            stages.saving(wanted.values(), run.rendering.compiling),
            output=folder,
            flags=flags,
            cached=lambda step: not step.stage.endswith(".save"),
        )
    except Error as error:
        events.warn(Warn.SLOWER, f"the artifact of {some([*wanted])} is not kept: {error.message}")
        return
    for source, stage in wanted.items():
        if (artifact := folder / f"{stage}.tar").exists():
            artifacts(store).add(keys[source], source, artifact)
        if (cache := folder / f"{stage}.cache.tar").exists():
            compiler_caches(store).add(f"{run.context.recipe.record} {source}", source, cache)


def fill_compiler_cache(run: Run) -> None:
    """Load the cache entries of the latest compiles of the same sources, from any release."""
    caches = compiler_caches(run.context.store)
    entries = caches.entries()
    hashes = set()
    for source in run.plan.compile_stages.keys() - run.artifacts.keys():
        own = (entry for entry in entries if entry.source == source)
        whole = (entry for entry in own if run.context.store.has(entry.sha256))
        hashes |= {entry.sha256 for entry in islice(whole, _CACHES_FOR_A_SOURCE)}
    _unpack(run, hashes, "old.tar")


def add_to_compiler_cache(run: Run, files: Collection[Path]) -> None:
    """Give a builder the entries that workers have made."""
    _unpack(run, set(map(run.context.store.admit, files)), "new.tar")


def _unpack(run: Run, hashes: set[str], name: str) -> None:
    if not hashes:
        return
    folder = run.context.store.lay_out([(sha256, name) for sha256 in sorted(hashes)])
    added = stages.filling_cache(run.plan.compiler_cache, nonce=os.urandom(8).hex())
    try:
        run.build_stage(stages.CACHE_STAGE, added, inputs={"caches": str(folder)})
    except Error as error:
        if run.worker:
            raise
        events.warn(Warn.SLOWER, f"the compiler cache could not be filled: {error.message}")
