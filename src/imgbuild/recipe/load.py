"""Loads a release by name, with all the files that it extends."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path

from imgbuild.core import textfile
from imgbuild.core.errors import BadInput, CheckFailed, did_you_mean
from imgbuild.core.hashing import digest
from imgbuild.recipe import document, inherit, revisions
from imgbuild.recipe.default_gates import default_gates
from imgbuild.recipe.document import Node
from imgbuild.recipe.folder import Listing, list_folder
from imgbuild.recipe.gate import Gate
from imgbuild.recipe.lock import Lock, in_group
from imgbuild.recipe.lock_reader import read_lock
from imgbuild.recipe.model import validate
from imgbuild.recipe.patch import Patch
from imgbuild.recipe.release import Release
from imgbuild.recipe.series import Expander
from imgbuild.recipe.source import Build
from imgbuild.recipe.stage_name import StageName
from imgbuild.recipe.workspace import LATEST_REVISION, Workspace

MAX_EXTENDS = 32
RECOGNIZED_BY = "recognized_by"
"""The key of a builder that names the file by which its projects are recognised."""
DEFAULT_TEMPLATE = "images/Dockerfile.j2"
TAG_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
"""The name of a release or group, which becomes an image's tag."""


@dataclass(frozen=True)
class Trial:
    """A variation of a release. It writes no lock, and its image can never be promoted."""

    purpose: str
    """The command that builds it: `try` or `bisect`. Its scratch tag ends in this."""
    description: str
    working_trees: Mapping[str, Path] = field(default_factory=dict)
    """For some sources, a local folder to build in place of the pinned commit."""


@dataclass(frozen=True)
class ListedPatch:
    """A patch at its place in a release."""

    patch: Patch
    owner: str
    """The source, SOURCE/DEP, overlay's package or python/PACKAGE."""
    path: tuple[str, ...]
    """The keys that lead to its list."""
    index: int
    entry: Node
    """Its entry, which knows the file that it is written in."""
    is_inherited: bool
    """Whether a file that the release extends names the patch's file."""


@dataclass(frozen=True)
class Recipe:
    """A validated release, with the workspace and the files that it was read from."""

    workspace: Workspace
    release: Release
    files: tuple[str, ...]
    """The release's own file, and then each file that it extends."""
    root: Node
    """The merged YAML, which knows the file and line of each key."""
    patch_lists: frozenset[str]
    """Its `series` files, and the files of its folders of patches."""
    trial: Trial | None = None

    @property
    def name(self) -> str:
        return Path(self.files[0]).stem

    @property
    def tag(self) -> str:
        """The moving tag."""
        return f"{self.release.name}:{self.name}"

    @property
    def record(self) -> str:
        """The name under which the store remembers its builds. Each kind of trial has its own."""
        return f"{self.tag} {self.trial.purpose}" if self.trial else self.tag

    @property
    def lock_path(self) -> Path:
        return self.workspace.lock(self.name)

    def read_lock(self) -> Lock | None:
        """Return the workspace's lock, or else the one that a built-in release ships with."""
        shipped = self.workspace.find(f"versions/{self.lock_path.name}")
        return read_lock(shipped or self.lock_path)

    def require_lock(self) -> Lock:
        if not (lock := self.read_lock()):
            raise BadInput(f"{self.name} has no lock", f"Run: imgbuild lock {self.name}")
        return lock

    @property
    def reports(self) -> Path:
        """The folder of its receipt, SBOM and compile profile."""
        return self.workspace.reports(self.name) / (self.trial.purpose if self.trial else "")

    @property
    def template(self) -> str:
        """The Dockerfile template of the nearest image that has one."""
        images = (Path(file) for file in self.files if Path(file).stem == "image")
        names = (str(image.with_name("Dockerfile.j2")) for image in images)
        return next((name for name in names if self.workspace.find(name)), DEFAULT_TEMPLATE)

    @cached_property
    def builder_files(self) -> set[str]:
        """The files that give its builders' defaults."""
        builders = (f"build/{build.with_}" for build in self.release.builds.values())
        files = filter(None, map(self.workspace.find_yaml, builders))
        return {node.file for file in files for node in _read_chain(self.workspace, file)}

    @property
    def setting_files(self) -> set[str]:
        """The names of all the release files, builder files and patches that it reads."""
        return {*self.files, *self.builder_files, *(patch.file for patch in self.patches())}

    @cached_property
    def settings_digest(self) -> str:
        """A hash of the release and of its files' text, which counts since messages cite lines."""
        names = sorted({*self.files, *self.builder_files})
        texts = [(n, read(self.workspace, n), self.workspace.is_as_shipped(n)) for n in names]
        settings = self.release.model_dump(mode="json", exclude_unset=True)
        # The order of a mapping may matter, and `digest` would sort it.
        return digest(
            json.dumps(settings), texts, str(self.workspace.root), self.workspace.revision
        )

    @property
    def gates(self) -> dict[str, Gate]:
        """The gates, as far as they are known without the lock."""
        return self.gates_for(lock=None)

    def compiled(self, lock: Lock | None) -> list[str]:
        """Return the names under which compiling stages list their files: SOURCE or sdist.NAME."""
        wheels = in_group(lock.wheels, "run") if lock else {}
        sdists = (StageName.of_sdist(name) for name, pin in wheels.items() if pin.is_sdist)
        return [*self.release.builds, *sdists]

    def gates_for(self, *, lock: Lock | None) -> dict[str, Gate]:
        """Return the default gates that apply and are not set to null, then the release's own."""
        release = self.release
        own = {name: gate for name, gate in release.gates.items() if self._applies(gate, lock)}
        for name, gate in own.items():
            if gate.env:
                own[name] = gate.model_copy(update={"env": release.gate_environment(name)})
        defaults = default_gates(release, own, compiled=bool(self.compiled(lock)))
        for name in own.keys() & defaults.keys():
            probe = f"gates/{name}.py"
            has_own_probe = self.workspace.find(probe) and not self.workspace.is_built_in(probe)
            # With no other probe, a gate of a default's name only changes that gate's settings.
            if not (own[name].probe or has_own_probe):
                changed = {key: getattr(own[name], key) for key in own[name].model_fields_set}
                own[name] = defaults[name].model_copy(update=changed)
        written = self.root.fields["gates"].fields if "gates" in self.root.fields else {}
        removed = written.keys() - release.gates.keys()
        kept = {name: gate for name, gate in defaults.items() if name not in removed}
        return kept | own

    def _applies(self, gate: Gate, lock: Lock | None) -> bool:
        """Return whether the image has the source or dependency that a gate checks.

        A gate is dropped only for a name that the release knows, so a typo cannot drop one.
        """
        if not gate.source:
            return True
        source, _, dep = gate.source.partition("/")
        if source not in self.release.sources:
            return not self.has_removed(source)
        if dep and lock and self.names_dep(source, dep):
            return gate.source in dict(lock.trees())
        return True

    def has_removed(self, source: str) -> bool:
        """Return whether a null has removed an inherited source."""
        return _is_removed(self.root, "sources", source)

    def names_dep(self, source: str, dep: str) -> bool:
        """Return whether a dependency is under `deps`, or was until a null removed it."""
        is_there = dep in self.release.sources[source].deps
        return is_there or _is_removed(self.root, "sources", source, "deps", dep)

    def has_standard_template(self, build: Build) -> bool:
        """Return whether a build's template is built in, so imgbuild knows its commands."""
        return self.workspace.is_built_in(build.template)

    def where(self, *path: str | int) -> str:
        """Return FILE:LINE of a key, or of its nearest parent that is written."""
        return self.root.nearest(*path).where

    def copied_files(self) -> Iterator[str]:
        """Yield the workspace's files that go into the image, an overlay's package or a source."""
        packages = self.release.overlay.packages.values() if self.release.overlay else ()
        paths = [file.from_ for package in packages for file in package.files if not file.source]
        for path in (*paths, *(file.path for file in self.release.files.values() if file.path)):
            yield from self.workspace.contents(path, self.files[0]).values()
        for name, source in self.release.sources.items():
            yield from self.folder_of(name).files.values() if source.path else ()

    def folder_of(self, source: str) -> Listing:
        """List the files of a source that has a `path`."""
        path = str(self.release.sources[source].path)
        return list_folder(self.workspace, path, self.where("sources", source, "path"))

    def patches(self) -> Iterator[Patch]:
        """Yield the patches of all sources, dependencies and packages."""
        for listed in self.listed_patches():
            yield listed.patch

    def listed_patches(self) -> Iterator[ListedPatch]:
        """Yield every patch, with the place where the release lists it."""
        release = self.release
        lists: list[tuple[str, tuple[str, ...], tuple[Patch, ...]]] = []
        for name, source in release.sources.items():
            lists.append((name, ("sources", name, "patches"), source.patches))
            lists += (
                (f"{name}/{dep}", ("sources", name, "deps", dep, "patches"), settings.patches)
                for dep, settings in source.deps.items()
            )
        for name, package in release.overlay.packages.items() if release.overlay else ():
            lists.append((name, ("overlay", "packages", name, "patches"), package.patches))
        for name, patches in release.python.patches.items() if release.python else ():
            lists.append((f"python/{name}", ("python", "patches", name), patches))
        for owner, path, patches in lists:
            for index, patch in enumerate(patches):
                entry = self.root.nearest(*path, index)
                is_inherited = bool({entry.file, entry.nearest("file").file} & {*self.files[1:]})
                yield ListedPatch(patch, owner, path, index, entry, is_inherited)


def _is_removed(node: Node, *path: str) -> bool:
    """Return whether a path existed before a null removed it or one of its parents."""
    is_removed = False
    for key in path:
        if key not in node.fields:
            return False
        node = node.fields[key]
        is_removed = is_removed or bool(node.removes)
        node = node.removes or node
    return is_removed


def load(
    workspace: Workspace, release: str, edited: Mapping[str, str] = {}, *, latest: bool = False
) -> Recipe:
    """Read a release, and merge it with the files that it extends and its builders' defaults.

    The built-in files are those of the revision in its lock, or with `latest` the newest. `edited`
    maps a file's name to text to read in its place.
    """
    file = workspace.release_file(release)
    if not TAG_NAME.fullmatch(Path(file).stem):
        advice = "Rename it with letters, digits, '.', '_' and '-' only."
        raise BadInput(f"the name of {file} cannot be an image's tag", advice)
    revision = LATEST_REVISION if latest else _locked_revision(workspace, Path(file).stem)
    workspace = replace(workspace, revision=revision)
    chain = _read_chain(workspace, file, edited)
    # The release may extend a built-in file that only a later revision has.
    if (needed := revisions.first_with(workspace, [node.file for node in chain])) != revision:
        workspace = replace(workspace, revision=needed)
        chain = _read_chain(workspace, file, edited)
    series = Expander(workspace)
    root = _merge_chain([series.expand(inherit.anchor_paths(node)) for node in chain])
    root = _with_builders(workspace, root)
    files = tuple(node.file for node in chain)
    return Recipe(workspace, validate(Release, root), files, root, frozenset(series.files_read))


def require_unchanged(recipe: Recipe) -> None:
    """Raise if the release has changed since it was loaded, as by a bump while this run waited."""
    revision = recipe.workspace.revision
    now = load(recipe.workspace, f"./{recipe.files[0]}", latest=revision == LATEST_REVISION)
    if (now.release, now.workspace.revision) != (recipe.release, revision):
        raise CheckFailed(f"{recipe.name} was changed while this command ran", "Run it again.")


def _locked_revision(workspace: Workspace, release: str) -> int:
    """Return the revision of the built-in files in a release's lock, or else the latest."""
    path = workspace.lock(release)
    try:
        lock = read_lock(path)
    except BadInput:  # A command that needs the lock reports this.
        lock = None
    if lock and lock.revision > LATEST_REVISION:
        message = (
            f"{path} was made with revision {lock.revision} of the built-in files, "
            f"and this imgbuild has up to {LATEST_REVISION}"
        )
        raise BadInput(message, "Upgrade imgbuild.")
    return lock.revision if lock else LATEST_REVISION


def read(workspace: Workspace, name: str) -> str:
    """Return the text of a file of the workspace or the library."""
    return textfile.decode(textfile.read_bytes(workspace.path(name), document.MAX_BYTES), name)


def merged_settings(workspace: Workspace, name: str) -> Node:
    """Return a file's settings, merged over those of all the files that it extends."""
    chain = map(inherit.anchor_paths, _read_chain(workspace, name))
    return _merge_chain([*map(Expander(workspace).expand, chain)])


def _read_chain(workspace: Workspace, name: str, edited: Mapping[str, str] = {}) -> list[Node]:
    """Parse a file and each file that it extends, and return them in that order."""
    chain = [document.parse(edited.get(name) or read(workspace, name), name)]
    while (extends := chain[-1].fields.get("extends")) and extends.value is not None:
        if not isinstance(extends.value, str):
            raise BadInput(f"{extends.where}: 'extends' takes the name of one file")
        parent = workspace.find_yaml(extends.value)
        names = [node.file for node in chain]
        if parent is None:
            advice = did_you_mean(extends.value, workspace.extendable())
            raise BadInput(f"{extends.where}: there is no '{extends.value}' to extend", advice)
        if parent in names:
            circle = " -> ".join([*names, parent])
            raise BadInput(f"{extends.where}: circular 'extends': {circle}")
        if len(chain) == MAX_EXTENDS:
            raise BadInput(f"{extends.where}: over the limit of {MAX_EXTENDS} files that extend")
        chain.append(document.parse(edited.get(parent) or read(workspace, parent), parent))
    return chain


def _merge_chain(chain: list[Node]) -> Node:
    empty = replace(chain[0], value={})
    return reduce(inherit.merge, reversed(chain), empty)


def builder_defaults(workspace: Workspace, name: str) -> Node:
    """Return the settings of a builder's file, such as `build/wheel`, with those it extends."""
    return _merge_chain(_read_chain(workspace, workspace.find_yaml(name) or name))


def _with_builders(workspace: Workspace, root: Node) -> Node:
    """Merge each source's `build` over its builder's defaults, and add the builder's gates."""
    gates: dict[str, Node] = {}

    def with_defaults(build: Node) -> Node:
        if isinstance(build.value, str):
            build = replace(build, value={"with": build})
        if not isinstance(build.value, dict):
            return build
        builder = build.nearest("with")
        file = isinstance(builder.value, str) and workspace.find_yaml(f"build/{builder.value}")
        if not file:
            advice = did_you_mean(str(builder.value), workspace.stems("build"))
            raise BadInput(f"{builder.where}: 'build.with' must name a builder", advice)
        defaults = builder_defaults(workspace, file)
        for key in ("extends", RECOGNIZED_BY):
            defaults.fields.pop(key, None)
        if "gates" in defaults.fields:
            gates.update(defaults.fields.pop("gates").fields)
        return inherit.merge(defaults, inherit.map_at(build, "rust", _with_enabled_key))

    root = inherit.map_at(root, "sources.*.build", with_defaults)
    if not gates:
        return root
    below = replace(root, value=gates)
    own = root.fields.get("gates")
    return replace(root, value=root.fields | {"gates": inherit.merge(below, own) if own else below})


def _with_enabled_key(option: Node) -> Node:
    """Write `rust` as a mapping with `enabled`, so that it merges with the builder's settings.

    A mapping that does not give `enabled` means `true`.
    """
    if isinstance(option.value, str):
        return replace(option, value={"enabled": option})
    if isinstance(option.value, dict):
        return replace(option, value={"enabled": replace(option, value="true")} | option.value)
    return option
