"""Packs every input of a release into one archive, and loads it into a store and a workspace."""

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
from imgbuild.inputs.checks import secrets
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.resolver import fetch
from imgbuild.pipeline.artifacts import stored_artifacts
from imgbuild.pipeline.task import Task
from imgbuild.recipe.load import Recipe, read
from imgbuild.recipe.lock import Lock
from imgbuild.recipe.patch import read_patch
from imgbuild.recipe.values import inner_path
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.bundle import read_bundle, write_bundle
from imgbuild.store.compiled import artifacts
from imgbuild.store.store import Store

_RECIPE = "workspace/"
_FILES = "files/"
_PACK = "git.pack"
_BASE = "base.tar"
_URL = re.compile(r"""\w+://\S*[^\s"']""")
_ARTIFACT = re.compile(r"artifacts/([0-9a-f]{64})/(.+)")


def make(task: Task, path: Path, *, with_base: bool, with_artifacts: bool) -> Lock:
    with task.using_store(), task.store.scratch() as scratch:
        rendering = task.render(task.relock())
        lock = rendering.plan.lock
        fetch(task.origins, lock)
        task.store.verify({pin.sha256 for pin in lock.stored()})
        members = {
            _RECIPE + name: task.recipe.workspace.path(name) for name in _recipe_files(rendering)
        }
        members |= _without_secrets(task.recipe, scratch)
        programs = sorted(name for name, path in members.items() if path.stat().st_mode & 0o100)
        stored = (pin for pin in lock.stored() if not pin.is_in_workspace)
        members |= {_FILES + pin.sha256: task.store.path(pin.sha256) for pin in stored}
        members |= _artifacts(task, rendering) if with_artifacts else {}
        members[_PACK] = scratch / _PACK
        with members[_PACK].open("wb") as file:
            Objects(task.store).pack(_commits_and_trees(lock), file)
        if with_base and (base := task.engine.image(task.origins.base(lock.base).provide())):
            members[_BASE] = scratch / _BASE
            with events.step("save the base"), members[_BASE].open("wb") as file:
                archive = ImageArchive.save(task.engine, base, scratch / "base", base.layers)
                archive.write(file, bases.alias(lock.base, lock.platform))
        with events.step("write the bundle"):
            about = {"release": task.recipe.name, "imgbuild": imgbuild.__version__}
            write_bundle(path, {**about, "executable": programs}, members)
    return lock


def load(path: Path, workspace: Workspace, store: Store, engine: Engine) -> str:
    """Nothing is written until all has been checked. Returns the release's name."""
    with store.in_use(), store.scratch() as scratch:
        with events.step("check the bundle"):
            about, members = read_bundle(path, scratch)
        recipe = {
            _destination(workspace, name.removeprefix(_RECIPE)): file
            for name, file in members.items()
            if name.startswith(_RECIPE)
        }
        if differing := [str(place) for place, file in recipe.items() if _differs(place, file)]:
            advice = "Load it into an empty folder, with -C."
            raise CheckFailed(f"the bundle has other content for {some(differing)}", advice)
        if _BASE in members:
            with events.step("load the base"):
                engine.docker("load", "--quiet", f"--input={members[_BASE]}")
        if _PACK in members and not Objects(store).add_pack(members[_PACK]):
            raise CheckFailed(f"the git objects of {path} cannot be read")
        for name in filter(lambda name: name.startswith(_FILES), members):
            store.admit(members[name])
        for found in filter(None, map(_ARTIFACT.fullmatch, members)):
            artifacts(store).add(found[1], found[2], members[found[0]])
        for destination, file in recipe.items():
            if destination.exists():  # It is the same, or has its secrets too.
                continue
            with file.open("rb") as content, replacing(destination) as copy:
                shutil.copyfileobj(content, copy)
        for name in members.keys() & set(about.get("executable", ())):
            program = _destination(workspace, name.removeprefix(_RECIPE))
            program.chmod(program.stat().st_mode | 0o100)
        store.add_workspace(workspace.root)
    if (maker := about.get("imgbuild")) != imgbuild.__version__:
        events.warn(
            Warn.IDENTITY,
            f"imgbuild {maker} made this bundle; another version may give another identity",
        )
    return str(about.get("release"))


def _commits_and_trees(lock: Lock) -> Iterator[str]:
    yield from (pin.commit for _, pin in lock.pins())
    yield from (source.merged for source in lock.sources.values() if source.merged)
    origins = (package.built_from for package in lock.overlay.values())
    yield from (origin.commit for origin in origins if origin and origin.commit)


def _artifacts(task: Task, rendering: Rendering) -> dict[str, Path]:
    store = task.store
    stored = stored_artifacts(store, rendering).items()
    whole = {source: entry for source, entry in stored if store.has(entry.sha256, rehash=True)}
    if missing := sorted(rendering.compile_stages.keys() - whole.keys()):
        raise task.not_built(f"the store has no artifact of {some(missing)}")
    return {f"artifacts/{e.key}/{source}": store.path(e.sha256) for source, e in whole.items()}


def _recipe_files(rendering: Rendering) -> Iterator[str]:
    """The release, its patches and lock, and the workspace's own builders and gates."""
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
    beside = [name for name in workspace.files_below("gates") if not workspace.is_built_in(name)]
    for patch in recipe.patches():
        names |= {*read_patch(workspace, patch).files}
        if patch.kind == "script":  # A script may read other files in its folder.
            folder = patch.file.rpartition("/")[0]
            beside += workspace.files_below(folder) if folder else workspace.files("")
    used = [*recipe.builder_files, *rendering.read]
    _require_accepted(recipe, filter(secrets.holds_credentials, used))
    left_out = set(filter(secrets.holds_credentials, beside)).difference(names, used)
    if left_out:
        events.note(f"left out of the bundle, as they may hold secrets: {some(sorted(left_out))}")
    names |= {*beside} - left_out
    names |= {name for name in used if not workspace.is_built_in(name)}
    for name in names:
        if name.startswith(("/", "../")):
            message = f"{name} is outside the workspace, so a bundle cannot hold it"
            raise BadInput(message, "Move it inside.")
        yield name


def _without_secrets(recipe: Recipe, scratch: Path) -> dict[str, Path]:
    """A copy of each settings file that has a secret in a URL to fetch from, less the secret.

    The bundle has all that those URLs give. Any other setting must stay as it is.
    """
    needed = secrets.image_secrets(recipe.release) | secrets.build_secrets(recipe)
    _require_accepted(recipe, needed)
    kept = [url for value in needed.values() for url in _URL.findall(value) if redact(url) != url]

    def cleaned(url: re.Match[str]) -> str:
        return url[0] if any(one in url[0] for one in kept) else redact(url[0])

    copies: dict[str, Path] = {}
    for name in sorted({*recipe.files, *recipe.builder_files}):
        text = read(recipe.workspace, name)
        if (clean := _URL.sub(cleaned, text)) != text:
            events.note(f"the bundle's {name} has no passwords or tokens in its URLs")
            copies[_RECIPE + name] = scratch / f"settings-{len(copies)}"
            copies[_RECIPE + name].write_bytes(clean.encode())
    return copies


def _require_accepted(recipe: Recipe, cases: Iterable[str]) -> None:
    for doubt in (Doubt(secrets.KIND, case) for case in cases):
        if not doubt.is_in(recipe.release.accept):
            message = f"the release needs {doubt.case}, so the bundle would hold any secret in it"
            raise CheckFailed(message, f"Remove the secret. {doubt.advice}")


def _destination(workspace: Workspace, name: str) -> Path:
    try:
        path = workspace.root / inner_path(name)
    except ValueError:
        path = Path("/")
    if not path.resolve().is_relative_to(workspace.root.resolve()):
        message = f"the bundle's {name!r} would be outside the workspace"
        raise CheckFailed(message, "Nothing was loaded.")
    return path


def _differs(place: Path, file: Path) -> bool:
    """A settings file does not differ from the bundle's copy that only lacks its secrets."""
    if not place.exists() or (place.is_file() and hash_file(place) == hash_file(file)):
        return False
    if not (place.is_file() and place.suffix in (".yaml", ".yml")):
        return True
    ours = textfile.decode(place.read_bytes(), str(place))
    return redact(ours) == ours or redact(ours).encode() != file.read_bytes()
