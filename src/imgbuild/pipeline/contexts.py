"""The folders that BuildKit is given: the main context, and a named one for each input."""

from collections.abc import Mapping
from pathlib import Path

from imgbuild.core import process
from imgbuild.dockerfile.artifacts import context_name
from imgbuild.dockerfile.plan import Plan
from imgbuild.dockerfile.syntax import read_stages
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import archive
from imgbuild.store.compiled import Entry
from imgbuild.store.store import Store


def write_files(folder: Path, files: Mapping[str, bytes]) -> Path:
    """Write files into a folder, and return the folder.

    The files' modes are fixed whatever the umask is, since they are part of BuildKit's cache key.
    """
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o644)
    return folder


def named_contexts(
    store: Store, plan: Plan, artifacts: Mapping[str, Entry], dockerfile: str
) -> dict[str, str]:
    """Return the folder that replaces each input stage, and one for each source's artifact."""
    contexts = {}
    for files in plan.stored:
        hashes_and_names = dict.fromkeys((pin.sha256, pin.file) for pin in files.pins.values())
        contexts[files.stage] = store.lay_out([*hashes_and_names])
    # Verify after linking. A new hard link moves a file's change time, so the next build would hash
    # the files again.
    store.verify({pin.sha256 for pin in plan.lock.stored()})

    objects = Objects(store)
    # Skip the unused trees. With an artifact, a source's dependencies are unused, and they may be a
    # gigabyte.
    used = {name for stage in read_stages(dockerfile) for name in stage.uses}
    trees = [tree for clone in plan.clones for tree in clone.trees if tree.stage in used]
    folders = process.parallel(lambda tree: archive(objects, tree.tree), trees)
    contexts |= {tree.stage: folder for tree, folder in zip(trees, folders, strict=True)}
    for source, entry in artifacts.items():
        # Name it by its inode, so that a repaired file has a new name. BuildKit would otherwise
        # reuse its copy of the damaged one.
        file = f"{store.path(entry.sha256).stat().st_ino}.tar"
        contexts[context_name(plan.compile_stages[source])] = store.lay_out([(entry.sha256, file)])
    return {stage: str(folder) for stage, folder in contexts.items()}
