"""How a list of patches adds to the inherited one, and drops or replaces its entries."""

from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from imgbuild.core.errors import BadInput, did_you_mean
from imgbuild.recipe.document import Node
from imgbuild.recipe.drop import is_drop
from imgbuild.recipe.patch import KEYS_OF_KINDS, goes_by, kind_of, name_of, short_path
from imgbuild.recipe.workspace import beside

# With other values of these keys, the same file is another patch.
_USE = ("args", "env", "exclude")
# These keys describe one file, and not the file that replaces it.
_OF_THE_FILE = ("strip", "exclude", "mod")


def extend(inherited: list[Node], entries: list[Node]) -> list[Node]:
    """Return the inherited patches with one file's entries applied in order."""
    patches = inherited
    for entry in entries:
        if is_drop(entry):
            dropped = _named(patches, entry, "drop")
            patches = [patch for patch in patches if patch not in dropped]
        elif "replace" in entry.fields:
            patches = _replaced(patches, _named(patches, entry, "replace"), entry)
        elif listed := [p for p in patches if p in inherited and _sets_keys_of(p, entry)]:
            patches = _replaced(patches, listed, entry)
        else:
            patches = [*patches, entry]
    return patches


def _sets_keys_of(patch: Node, entry: Node) -> bool:
    """Return whether an entry names an inherited patch's file again, to give it further keys."""
    old, new = ({key: node.plain() for key, node in one.fields.items()} for one in (patch, entry))
    is_same = all(new[key] == old.get(key) for key in ("file", *_USE) if key in new)
    return "file" in new and is_same and bool(new.keys() - {"file", "mod", *_USE})


def _replaced(patches: list[Node], targets: list[Node], entry: Node) -> list[Node]:
    """Return the patches with an entry's keys laid over those of the targets, in their places."""
    own = {key: node for key, node in entry.fields.items() if key != "replace"}
    if not own:
        raise BadInput(f"{entry.where}: 'replace' alone changes nothing", "Add 'file', or a key.")

    def changed(patch: Node) -> Node:
        kept = patch.fields
        is_same_file = _path(entry) == _path(patch)
        if "file" in own and not is_same_file:
            kind = kind_of(str(own["file"].value))
            suited = (key for key in kept if KEYS_OF_KINDS.get(key, kind) == kind)
            kept = {key: kept[key] for key in suited if key not in _OF_THE_FILE}
        given = {
            key: replace(node, removes=kept.get(key)) if node.value is None else node
            for key, node in own.items()
            if not (key == "file" and is_same_file)
        }
        return replace(entry, value=kept | given)

    return [changed(patch) if patch in targets else patch for patch in patches]


def _named(patches: list[Node], entry: Node, verb: str) -> list[Node]:
    """Return the patches that a `drop` or `replace` names: one file, however often it is listed."""
    name = entry.fields[verb].value
    if not isinstance(name, str):
        raise BadInput(f"{entry.where}: '{verb}' takes the name or path of one patch")
    paths = _paths_named(patches, name, entry.file)
    if not paths:
        advice = did_you_mean(name, {_name(patch) for patch in patches})
        raise BadInput(f"{entry.where}: there is no patch '{name}' to {verb}", advice)
    if len(paths) > 1:
        message = f"{entry.where}: '{name}' could be {' or '.join(sorted(paths))}"
        raise BadInput(message, f"Give the path of the one to {verb}.")
    return [patch for patch in patches if _path(patch) in paths]


def _paths_named(patches: list[Node], name: str, naming_file: str) -> set[str]:
    """Return the paths of the patches that a name stands for.

    The first of these readings that matches wins: a path from the file that has the name, a path
    from the file that added the patch, or the end of a path, with or without its extension. A mod
    also goes by its folder.
    """
    files = [patch.nearest("file") for patch in patches]
    as_added = {beside(file.file, name) for file in files if beside(file.file, name) == file.value}
    by_suffix = {
        path
        for path, is_mod in ((_path(patch), _is_mod(patch)) for patch in patches)
        if goes_by(path, name, is_mod=is_mod)
        or short_path(path, is_mod=is_mod) == beside(naming_file, name)
    }
    return {*map(_path, patches)} & {beside(naming_file, name)} or as_added or by_suffix


def _path(patch: Node) -> str:
    return str(patch.nearest("file").value)


def _is_mod(patch: Node) -> bool:
    """Read `mod` as the model will. A value that it refuses is reported there."""
    mod = patch.fields.get("mod")
    try:
        return mod is not None and TypeAdapter(bool).validate_python(mod.value)
    except ValidationError:
        return False


def _name(patch: Node) -> str:
    return name_of(_path(patch), is_mod=_is_mod(patch))
