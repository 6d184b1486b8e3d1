"""Packs every input of a release into one archive, and loads it into a store and a workspace."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import imgbuild
from imgbuild.core import events, textfile
from imgbuild.core.display import redact, some
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.core.files import hash_file, replacing
from imgbuild.core.warning_kinds import Warn
from imgbuild.dockerfile.render import Rendering
from imgbuild.engine import bases
from imgbuild.engine.archive import ImageArchive
from imgbuild.engine.client import Engine
from imgbuild.gating.gate_files import LARGEST_HASHED, files_named, mounted_paths, scripts_of
from imgbuild.image.journal import Journal
from imgbuild.inputs.checks import secrets
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.resolver import fetch
from imgbuild.operations.bundled_records import BundledRecords
from imgbuild.pipeline.artifacts import stored_artifacts
from imgbuild.pipeline.task import Task
from imgbuild.recipe import groups
from imgbuild.recipe.load import Recipe, read, require_unchanged
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.patch import read_patch
from imgbuild.recipe.values import inner_path
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.bundle import read_bundle, write_bundle
from imgbuild.store.compiled import artifacts
from imgbuild.store.store import Store

_WORKSPACE = "workspace/"
_FILES = "files/"
_PACK = "git.pack"
_BASE = "base.tar"
_RECORDS = "records.json"
_URL = re.compile(r"""\w+://\S*[^\s"']""")
_ARTIFACT = re.compile(r"artifacts/([0-9a-f]{64})/(.+)")


def pack(task: Task, path: Path, *, with_base: bool, with_artifacts: bool) -> Lock:
    """Write a bundle of all that a release needs to build offline, and return its lock."""
    with task.using_store(), task.store.scratch() as scratch:
        rendering = task.render(task.relock())
        lock = rendering.plan.lock
        fetch(task.origins, lock)
        task.store.verify({pin.sha256 for pin in lock.stored()})
        members = {
            _WORKSPACE + name: task.recipe.workspace.path(name) for name in _recipe_files(rendering)
        }
        members |= _without_secrets(task.recipe, scratch)
        executables = sorted(name for name, path in members.items() if path.stat().st_mode & 0o100)
        stored = (pin for pin in lock.stored() if not pin.is_in_workspace)
        members |= {_FILES + pin.sha256: task.store.path(pin.sha256) for pin in stored}
        members |= _artifact_members(task, rendering) if with_artifacts else {}
        members[_RECORDS] = scratch / _RECORDS
        members[_RECORDS].write_text(BundledRecords.of(task).text())
        members[_PACK] = scratch / _PACK
        with members[_PACK].open("wb") as file:
            Objects(task.store).pack(_commits_and_trees(lock), file)
        if with_base and (base := task.engine.image(task.origins.base(lock.base).provide())):
            members[_BASE] = scratch / _BASE
            with events.step("save the base"), members[_BASE].open("wb") as file:
                archive = ImageArchive.save(task.engine, base, scratch / "base", base.layers)
                archive.write(file, bases.alias(lock.base, lock.platform))
        # The release and its lock are packed from their files, which a bump may have changed.
        with task.writing_lock_file(), events.step("write the bundle"):
            require_unchanged(task.recipe)
            if task.recipe.read_lock() != lock:
                raise CheckFailed("the lock was changed while this command ran", "Run it again.")
            about = {"release": task.recipe.name, "imgbuild": imgbuild.__version__}
            write_bundle(path, {**about, "executable": executables}, members)
    return lock


def load(path: Path, workspace: Workspace, store: Store, engine: Engine) -> str:
    """Unpack a bundle into a store and a workspace, and return the name of its release.

    Nothing is written until the whole bundle has been checked.
    """
    with store.in_use(), store.scratch() as scratch:
        with events.step("check the bundle"):
            about, members = read_bundle(path, scratch)
        workspace_files = {
            _destination(workspace, name.removeprefix(_WORKSPACE)): file
            for name, file in members.items()
            if name.startswith(_WORKSPACE)
        }
        differing = [str(place) for place, file in workspace_files.items() if _differs(place, file)]
        if differing:
            advice = "Load it into an empty folder, with -C."
            raise CheckFailed(f"the bundle has other content for {some(differing)}", advice)
        records = BundledRecords.read(members.get(_RECORDS), path)
        if _BASE in members:
            with events.step("load the base"):
                engine.docker("load", "--quiet", f"--input={members[_BASE]}")
        if _PACK in members and not Objects(store).add_pack(members[_PACK]):
            raise CheckFailed(f"the git objects of {path} cannot be read")
        for name in filter(lambda name: name.startswith(_FILES), members):
            store.admit(members[name])
        for match in filter(None, map(_ARTIFACT.fullmatch, members)):
            artifacts(store).add(match[1], match[2], members[match[0]])
        for destination, file in workspace_files.items():
            if destination.exists():  # It is the same, apart from any secrets.
                continue
            with file.open("rb") as content, replacing(destination) as copy:
                shutil.copyfileobj(content, copy)
        for name in members.keys() & set(about.get("executable", ())):
            program = _destination(workspace, name.removeprefix(_WORKSPACE))
            program.chmod(program.stat().st_mode | 0o100)
        records.load(Journal(store, engine))
        store.add_workspace(workspace.root)
    if (version := about.get("imgbuild")) != imgbuild.__version__:
        events.warn(
            Warn.IDENTITY,
            f"imgbuild {version} made this bundle; another version may give another identity",
        )
    return str(about.get("release"))


def _commits_and_trees(lock: Lock) -> Iterator[str]:
    """Yield the git objects that a bundle must hold."""
    yield from sorted(lock.commits())
    yield from (source.merged for source in lock.sources.values() if source.merged)
    origins = (package.built_from for package in lock.overlay.values())
    yield from (origin.commit for origin in origins if origin and origin.commit)


def _artifact_members(task: Task, rendering: Rendering) -> dict[str, Path]:
    """Return the file of each artifact, by its name in the bundle. Raise if one is missing."""
    store = task.store
    stored = stored_artifacts(store, rendering).items()
    intact = {source: entry for source, entry in stored if store.has(entry.sha256, rehash=True)}
    if missing := sorted(rendering.compile_stages.keys() - intact.keys()):
        raise task.not_built(f"the store has no artifact of {some(missing)}")
    return {f"artifacts/{e.key}/{source}": store.path(e.sha256) for source, e in intact.items()}


def _recipe_files(rendering: Rendering) -> Iterator[str]:
    """Yield the names of the release's files, patches and lock, and its own builders and gates.

    Other files that a probe or script may read go in too, unless they may hold secrets.
    """
    recipe, lock = rendering.plan.recipe, rendering.plan.lock
    workspace = recipe.workspace
    names = {
        *recipe.files,
        *recipe.patch_lists,
        f"versions/{recipe.lock_path.name}",
        *filter(None, [recipe.release.apt.key]),
    }
    names |= {str(pin.origin) for pin in lock.stored() if pin.is_in_workspace}
    names |= {*recipe.copied_files()}
    gate_files = workspace.files_below("gates")
    maybe_read = [name for name in gate_files if not workspace.is_built_in(name)]
    of_gates = {*_files_of_gates(recipe)}
    maybe_read += of_gates
    for patch in recipe.patches():
        names |= {*read_patch(workspace, patch).files}
        if patch.kind == "script":  # A script may read other files in its folder.
            folder = patch.file.rpartition("/")[0]
            maybe_read += workspace.files_below(folder) if folder else workspace.files("")
    used = [*recipe.builder_files, *rendering.read]
    _require_accepted(recipe, filter(secrets.holds_credentials, used))
    left_out = {name for name in of_gates if secrets.looks_private(workspace.root, name)}
    left_out = left_out.union(filter(secrets.holds_credentials, maybe_read)).difference(names, used)
    if left_out:
        events.note(f"left out of the bundle, as they may hold secrets: {some(sorted(left_out))}")
    names |= {*maybe_read} - left_out
    names |= {name for name in used if not workspace.is_built_in(name)}
    for name in names:
        if name.startswith(("/", "../")):
            message = f"{name} is outside the workspace, so a bundle cannot hold it"
            raise BadInput(message, "Move it inside.")
        yield name


def _files_of_gates(recipe: Recipe) -> Iterator[str]:
    """Yield the workspace's scripts that gates run, the small files they mount, and the groups."""
    workspace = recipe.workspace
    for gate in recipe.release.gates.values():
        yield from scripts_of(workspace, gate)
        if cluster := gate.cluster:
            yield from files_named(workspace, [cluster.stop])
            if groups.expand(workspace, cluster.nodes) != cluster.nodes:
                yield str(groups.file_of(workspace))
        for file in mounted_paths(workspace, gate).values():
            name = os.path.relpath(file, workspace.root)
            if (
                not name.startswith("..")
                and file.is_file()
                and file.stat().st_size <= LARGEST_HASHED
            ):
                yield name


def _without_secrets(recipe: Recipe, scratch: Path) -> dict[str, Path]:
    """Return cleaned copies of the settings files that have a secret in a URL, by member name.

    A URL to fetch from needs no secret, since the bundle holds what it would download. A secret
    that the image or a build uses must stay, and the release must accept that.
    """
    needed = secrets.image_secrets(recipe.release) | secrets.build_secrets(recipe)
    _require_accepted(recipe, needed)
    kept = [url for value in needed.values() for url in _URL.findall(value) if redact(url) != url]

    def cleaned(url: re.Match[str]) -> str:
        return url[0] if any(kept_url in url[0] for kept_url in kept) else redact(url[0])

    copies: dict[str, Path] = {}
    for name in sorted({*recipe.files, *recipe.builder_files}):
        text = read(recipe.workspace, name)
        if (clean := _URL.sub(cleaned, text)) != text:
            events.note(f"the bundle's {name} has no passwords or tokens in its URLs")
            copies[_WORKSPACE + name] = scratch / f"settings-{len(copies)}"
            copies[_WORKSPACE + name].write_bytes(clean.encode())
    return copies


def _require_accepted(recipe: Recipe, cases: Iterable[str]) -> None:
    """Raise unless the release accepts the doubt about each of these secrets."""
    for doubt in (Doubt(secrets.KIND, case) for case in cases):
        if not doubt.is_in(recipe.release.accept):
            message = f"the release needs {doubt.case}, so the bundle would hold any secret in it"
            raise CheckFailed(message, f"Remove the secret. {doubt.advice}")


def _destination(workspace: Workspace, name: str) -> Path:
    """Return the path of a bundle's file in the workspace. Raise if it would be outside."""
    try:
        path = workspace.root / inner_path(name)
    except ValueError:
        path = Path("/")
    if not path.resolve().is_relative_to(workspace.root.resolve()):
        message = f"the bundle's {name!r} would be outside the workspace"
        raise CheckFailed(message, "Nothing was loaded.")
    return path


def _differs(place: Path, file: Path) -> bool:
    """Return whether the workspace has other content at `place` than the bundle's `file`.

    A settings file does not differ from a copy that only lacks its secrets.
    """
    if not place.exists() or (place.is_file() and hash_file(place) == hash_file(file)):
        return False
    if not (place.is_file() and place.suffix in (".yaml", ".yml")):
        return True
    ours = textfile.decode(place.read_bytes(), str(place))
    return redact(ours) == ours or redact(ours).encode() != file.read_bytes()
