"""Expands a `series` file, a mod or a folder, in a list of patches, into its patches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from imgbuild.core import textfile
from imgbuild.core.display import some
from imgbuild.core.errors import BadInput
from imgbuild.recipe import document, inherit
from imgbuild.recipe.document import Node
from imgbuild.recipe.patch import KEYS_OF_KINDS, Kind, Patch, kind_of, read_patch
from imgbuild.recipe.workspace import Workspace, beside

_SERIES = re.compile(r"(.*[/.])?series(\.txt)?")
_MOD_SCRIPT = "run.sh"
_LINE = re.compile(r"(?P<name>\S+)(?:\s+-p\s*(?P<strip>\d+))?")
_COMMENT = re.compile(r"(^|\s)#.*")
_NOTES = re.compile(r"(README|LICEN[CS]E|NOTICE).*|.*\.md", re.IGNORECASE)
_RENAME = "Rename or move it, or list the patches in a 'series' file."


@dataclass(frozen=True)
class Expander:
    """Expands the lists of patches of one release, and notes the files that it reads."""

    workspace: Workspace
    files_read: set[str] = field(default_factory=set)
    """The `series` files, and the files of the folders of patches."""

    def expand(self, root: Node) -> Node:
        for pattern in inherit.PATCH_LISTS:
            root = inherit.map_at(root, pattern, self._expand_list)
        return root

    def _expand_list(self, node: Node) -> Node:
        if not isinstance(node.value, list):
            return node
        patches = [patch for entry in node.value for patch in self._expand_entry(entry)]
        return replace(node, value=patches)

    def _expand_entry(self, entry: Node) -> list[Node]:
        """Return the patches of a series or folder, or else the entry itself."""
        name = entry.fields["file"].value if "file" in entry.fields else None
        if not isinstance(name, str) or kind_of(name):
            return [entry]
        series = name if _SERIES.fullmatch(name) else f"{name}/series"
        if self.workspace.find(series):
            members = list(self._from_series(series))
        elif self.workspace.find(f"{name}/{_MOD_SCRIPT}"):
            values = {"file": f"{name}/{_MOD_SCRIPT}", "mod": "true"}
            members = [{key: replace(entry.fields["file"], value=v) for key, v in values.items()}]
        elif self.workspace.files_below(name):
            members = self._from_folder(name, entry.nearest("file"))
        elif series == name or (self.workspace.root / name).is_dir():
            raise BadInput(f"{entry.where}: {name} is missing or empty")
        else:
            return [entry]
        kinds = [kind_of(str(member["file"].value)) for member in members]
        if None in kinds:
            file = members[kinds.index(None)]["file"]
            message = f"{file.where}: {file.value} is not a diff, edit list or script"
            raise BadInput(message, _RENAME)
        return [
            replace(entry, value=_keys_for(entry, kind, kinds) | member)
            for member, kind in zip(members, kinds, strict=True)
        ]

    def _from_series(self, series: str) -> Iterator[dict[str, Node]]:
        """Yield the keys `file` and `strip` of each line of a series file."""
        self.files_read.add(series)
        content = textfile.read_bytes(self.workspace.path(series), document.MAX_BYTES)
        text = textfile.decode(content, series)
        if not _COMMENT.sub("", text).strip():
            self._refuse_unlisted_patches(series, text)
        for number, line in enumerate(text.split("\n"), 1):
            if not (line := _COMMENT.sub("", line).strip()):
                continue
            if not (match := _LINE.fullmatch(line)):
                message = f"{series}:{number}: expected a file's name, and at most -pN after it"
                raise BadInput(message, "Correct that line, or list the patches in the release.")
            values = {"file": beside(series, match["name"]), "strip": match["strip"]}
            yield {key: Node(value, series, number) for key, value in values.items() if value}

    def _refuse_unlisted_patches(self, series: str, text: str) -> None:
        """Raise if an empty series has patches beside it, unless its comments name them.

        A patch that is commented out was left out on purpose.
        """
        below = self.workspace.files_below(str(PurePosixPath(series).parent))
        names = (PurePosixPath(name).name for name in below if kind_of(name))
        if unlisted := [name for name in names if name not in text]:
            raise BadInput(
                f"{series} lists no patch, so {some(unlisted)} beside it would be left out",
                "List the patches in it, or take it out of the release.",
            )

    def _from_folder(self, folder: str, place: Node) -> list[dict[str, Node]]:
        """Return a folder's patches, sorted by name.

        Hidden files, notes, and the files that its edit lists give under `with` are not patches.
        """
        below = self.workspace.files_below(folder)
        names = [name for name in below if "/." not in name.removeprefix(folder)]
        names = [name for name in names if not _NOTES.fullmatch(PurePosixPath(name).name)]
        self.files_read.update(names)
        edit_lists = (
            Patch(file=name) for name in self.workspace.files(folder) if kind_of(name) == "edits"
        )
        replacements = {
            name for patch in edit_lists for name in [*read_patch(self.workspace, patch).files][1:]
        }
        patches = [name for name in names if name not in replacements]
        if nested := [name for name in patches if name not in self.workspace.files(folder)]:
            raise BadInput(f"{place.where}: {nested[0]} is in a folder of {folder}", _RENAME)
        if not patches:
            raise BadInput(f"{place.where}: {folder} contains no patch")
        return [{"file": replace(place, value=name)} for name in patches]


def _keys_for(entry: Node, kind: str | None, kinds: list[Kind | None]) -> dict[str, Node]:
    """Return the keys of a series' or folder's entry that go to a patch of one kind.

    A key that none of its patches uses goes to all of them, so that it is reported.
    """
    return {
        key: node
        for key, node in entry.fields.items()
        if KEYS_OF_KINDS.get(key, kind) == kind or KEYS_OF_KINDS[key] not in kinds
    }
