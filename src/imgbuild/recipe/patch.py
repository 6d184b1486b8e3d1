"""Patches as a release names them, and the edit lists that some of them are."""

import posixpath
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from imgbuild.core import hashing, textfile
from imgbuild.recipe import document
from imgbuild.recipe.empty import empty_values
from imgbuild.recipe.model import Model, validate
from imgbuild.recipe.values import InnerPath, Line, Sha256, Text, Variable, Words
from imgbuild.recipe.workspace import Workspace, beside

MAX_BYTES = 64 << 20

Kind = Literal["diff", "edits", "script"]
_KINDS: dict[str, Kind] = {".diff": "diff", ".patch": "diff", ".yaml": "edits", ".yml": "edits"}
_KINDS |= {".py": "script", ".sh": "script"}


def kind_of(file: str) -> Kind | None:
    """Return the kind of patch that a file's extension stands for, if any."""
    return _KINDS.get(PurePosixPath(file).suffix.lower())


def name_of(file: str, *, is_mod: bool) -> str:
    """Return the name by which reports, the lock and `drop` know a patch."""
    path = PurePosixPath(file)
    return (is_mod and path.parent.name) or path.stem


def short_path(file: str, *, is_mod: bool) -> str:
    """Return a patch's path up to the end of its name."""
    return file.rpartition("/" if is_mod and "/" in file else ".")[0]


def goes_by(file: str, name: str, *, is_mod: bool) -> bool:
    """Return whether a name is the end of a patch's path, or of its short path."""
    return any(f"/{path}".endswith(f"/{name}") for path in (file, short_path(file, is_mod=is_mod)))


# The keys of a patch that only one kind of patch uses.
KEYS_OF_KINDS: dict[str, Kind] = dict.fromkeys(("strip", "exclude"), "diff")
KEYS_OF_KINDS |= dict.fromkeys(("env", "args", "may_skip", "present_when", "mod"), "script")


class Condition(Model):
    """A test of the tree."""

    file: InnerPath
    """A file of the tree."""
    contains: str = Field(min_length=1)
    """The text that it must hold."""


class Precondition(Condition):
    """A test of the tree that decides whether a patch is tried."""

    may_be_missing: bool = False
    """Only some versions have the file. Otherwise a missing file is an error."""


class Patch(Model):
    """A patch. A path alone stands for `{file: PATH}`.

    `{drop: NAME}` removes an inherited one, and `{replace: NAME, ...}` changes its file or keys.
    """

    file: Line
    """A diff, an edit list (`.yaml`), a script (`.py`, `.sh`), a `series`, a mod or a folder."""
    optional: bool = False
    """If it has drifted, warn and build without it. For a patch that only saves time."""
    only_when: Precondition | None = None
    """Apply it only if this holds. Otherwise it is `skipped`, with no warning."""
    obsolete_when: Condition | None = None
    """When it does not apply, or only seems to be there, and this holds, it is not needed."""
    present_when: Condition | None = None
    """When a script changes nothing and this holds, the tree has the change already."""
    env: dict[Variable, Text] = {}
    """A script's environment."""
    args: Words = ()
    """A script's arguments."""
    may_skip: bool = False
    """A script that changes nothing and exits with 0 has skipped on purpose."""
    mod: bool = False
    """The script has its folder's name, and in an overlay starts there. Set for a mod's folder."""
    exclude: tuple[InnerPath, ...] = ()
    """Files and folders of a diff to leave out; `*` is allowed. Each must match something."""
    strip: NonNegativeInt | None = None
    """How many leading folders to strip from a diff's paths. Default: detected."""

    @model_validator(mode="after")
    def _has_a_kind(self) -> Self:
        if not kind_of(self.file):
            message = f"'{self.file}' is not a series or folder, and does not end in one of"
            raise ValueError(f"{message} {', '.join(_KINDS)}")
        return self

    @property
    def name(self) -> str:
        return name_of(self.file, is_mod=self.mod)

    @property
    def kind(self) -> Kind:
        return _KINDS[PurePosixPath(self.file).suffix.lower()]

    def goes_by(self, name: str) -> bool:
        """Return whether a name on a command line can mean this patch."""
        return goes_by(self.file, posixpath.normpath(name), is_mod=self.mod)


class Edit(Model):
    """One edit: `find` and `replace`, or a whole file given by `with`."""

    file: InnerPath
    """The file to change."""
    find: str | None = Field(None, min_length=1)
    """The exact text to look for."""
    replace: str | None = None
    """The text to put in its place."""
    count: PositiveInt = 1
    """How often `find` must occur."""
    with_: Line | None = Field(None, alias="with")
    """A file, beside the edit list, to put in the place of `file`."""
    was: Sha256 | None = None
    """The SHA-256 of the file that is replaced. Leave it out to add a new file."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        given = (self.find is not None, self.replace is not None, self.with_ is not None)
        if given not in ((True, True, False), (False, False, True)) or (self.find and self.was):
            raise ValueError("give either 'find' and 'replace', or 'with' and 'was'")
        if self.find and self.find == self.replace:
            raise ValueError("'find' and 'replace' are the same")
        return self


class EditList(Model):
    """A patch file that ends in `.yaml`."""

    why: str = ""
    """The problem that it fixes."""
    edits: tuple[Edit, ...] = Field(min_length=1)
    """Made in order, all or none."""
    obsolete_when: Condition | None = None
    """When the edits do not apply and this holds, they are no longer needed."""
    targets_only: bool = False
    """It only chooses GPUs or leaves out dead code, so `build.reuse` may take a wheel as it is."""


@dataclass(frozen=True)
class PatchFile:
    """A patch, with the content of every file that it reads."""

    patch: Patch
    path: Path
    files: dict[str, bytes]
    """By name: its own file first, and then the files that its edits give under `with`."""
    edit_list: EditList | None = None
    warnings: tuple[str, ...] = ()

    @property
    def content(self) -> bytes:
        return self.files[self.patch.file]

    @property
    def sha256(self) -> str:
        hashes = [hashing.sha256(content) for content in self.files.values()]
        return hashes[0] if len(hashes) == 1 else hashing.digest(*hashes)

    @property
    def obsolete_when(self) -> Condition | None:
        """The release's condition, or else the edit list's own."""
        in_list = self.edit_list.obsolete_when if self.edit_list else None
        return self.patch.obsolete_when or in_list

    def whole_file(self, edit: Edit) -> bytes:
        """Return the content of the file that an edit gives under `with`."""
        return self.files[beside(self.patch.file, edit.with_ or "")]


def read_patch(workspace: Workspace, patch: Patch) -> PatchFile:
    """Read a patch's files. An edit list is validated too."""
    path = workspace.path(patch.file)
    if patch.kind == "diff":
        content = textfile.as_utf8(textfile.read_bytes(path, MAX_BYTES), patch.file)
        # If every line ends in CRLF, the diff itself was converted, so undo that. A diff *of* a
        # CRLF file has carriage returns in its hunks only.
        if content.count(b"\r\n") == content.count(b"\n"):
            content = content.replace(b"\r\n", b"\n")
        return PatchFile(patch, path, {patch.file: content})
    source = textfile.decode(textfile.read_bytes(path, document.MAX_BYTES), patch.file)
    files = {patch.file: source.encode()}
    if patch.kind == "script":
        return PatchFile(patch, path, files)
    root = document.parse(source, patch.file)
    edit_list = validate(EditList, root)
    for name in (beside(patch.file, edit.with_) for edit in edit_list.edits if edit.with_):
        files[name] = textfile.read_bytes(workspace.path(name), MAX_BYTES)
    warnings = [
        f"{root.nearest('edits', index, 'count').where}: 'count' has no effect beside 'with'"
        for index, edit in enumerate(edit_list.edits)
        if edit.with_ and "count" in edit.model_fields_set
    ]
    warnings += [empty.message for empty in empty_values(edit_list, root)]
    return PatchFile(patch, path, files, edit_list, tuple(warnings))
