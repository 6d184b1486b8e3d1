"""Finds the other releases of a workspace that an edit of a file would reach."""

import re
from collections.abc import Iterator
from pathlib import Path

from imgbuild.core import textfile
from imgbuild.core.display import some
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.recipe import variation
from imgbuild.recipe.editing import EditedRelease
from imgbuild.recipe.load import Recipe, load

_EXTENDS = re.compile(rb"\bextends\W*:")
_EDIT_LIST = re.compile(rb"\bedits\W*:")


def is_patch_shared(recipe: Recipe, file: str) -> bool:
    """Return whether a patch's file is listed anywhere else, or a script names it.

    A release that cannot be read may list it too.
    """
    workspace = recipe.workspace
    others = [other for _, other in _others(recipe)]
    patches = [patch for one in (recipe, *others) if one for patch in one.patches()]
    paths = [(workspace.root / patch.file).resolve() for patch in patches]
    scripts = (path for path, patch in zip(paths, patches, strict=True) if patch.kind == "script")
    name = Path(file).name.encode()
    is_named = any(path.is_file() and name in path.read_bytes() for path in scripts)
    return None in others or is_named or paths.count(workspace.path(file).resolve()) != 1


def followers(edited: EditedRelease, owner: str) -> list[str]:
    """Return the releases that change with an edit, as they inherit this one's pin of `owner`.

    Raise if the edit would change any other release. That one builds another tree, which may well
    need the patch or the packages that this one no longer does.
    """
    if not edited.is_changed:
        return []
    workspace, names = edited.recipe.workspace, []
    parent = re.compile(rf"extends\W+{re.escape(edited.file.rpartition('.')[0])}\b".encode())
    for file, heir in _others(edited.recipe):
        if not heir and parent.search(_content(workspace.root / file)):
            message = f"{file} extends {edited.file}, and cannot be read"
            raise CheckFailed(message, f"Correct it first. See: imgbuild check {file}")
        if not (heir and edited.file in heir.files):
            continue
        reaches = f"{heir.name} extends {edited.file}"
        way_out = f"Or make the change in a new release that extends {edited.recipe.name}."
        try:
            changed = load(workspace, f"./{file}", {edited.file: edited.text})
        except BadInput as error:
            message = f"{reaches}, and would no longer load: {error.message}"
            raise CheckFailed(message, f"Correct that first. {way_out}") from None
        if not (keys := _differing_keys(heir, changed)):
            continue
        if not _inherits_pin(changed, edited.file, owner, keys):
            what = some([".".join(key) for key in keys])
            message = f"{reaches} with a pin of its own, and would get another {what}"
            raise CheckFailed(message, f"Give {heir.name} its own. {way_out}")
        names.append(heir.name)
    return names


def _others(recipe: Recipe) -> Iterator[tuple[str, Recipe | None]]:
    """Yield the file of each other release of the workspace, and the release if it can be read."""
    workspace = recipe.workspace
    listed = workspace.files("versions")
    files = {*workspace.files_below("versions"), *workspace.files("")} - {recipe.files[0]}
    for file in sorted(files):
        path = workspace.root / file
        if path.suffix not in (".yaml", ".yml") or not path.exists():
            continue
        text = _content(path)
        if _EXTENDS.search(text) or (file in listed and not _EDIT_LIST.search(text)):
            try:
                yield file, load(workspace, f"./{file}")
            except BadInput:
                yield file, None


def _content(path: Path) -> bytes:
    return textfile.as_utf8(path.read_bytes(), str(path))


def _differing_keys(*recipes: Recipe) -> list[variation.Path]:
    old, new = (dict(variation.leaves(one.release.model_dump(mode="json"))) for one in recipes)
    return [path for path in old | new if old.get(path) != new.get(path)]


def _inherits_pin(heir: Recipe, file: str, owner: str, keys: list[variation.Path]) -> bool:
    """Return whether a release takes from a file the trees to which some changed keys apply."""
    source = heir.root.nearest("sources").fields.get(owner.partition("/")[0])
    pin = [heir.root.fields.get(key) for key in ("base", "as_of")]
    if source:
        deps = (heir.root.nearest(*key[:4]) for key in keys if key[0:3:2] == ("sources", "deps"))
        pin = [one.fields.get(key) for one in (source, *deps) for key in ("url", "ref", "commit")]
        pin += [source] if source.value is None else []
    below = heir.files[: heir.files.index(file)]
    return not any(node and node.file in below for node in pin)
