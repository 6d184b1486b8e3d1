"""Edits a release's own file, and none that it extends. Nothing is written until `saving`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

from imgbuild.core.errors import BadInput
from imgbuild.core.files import write
from imgbuild.recipe import document, inherit, rewrite
from imgbuild.recipe.document import Node
from imgbuild.recipe.load import ListedPatch, Recipe, load, read
from imgbuild.recipe.source import Merge


@dataclass(frozen=True)
class EditedRelease:
    """A release with some edits to the text of its file."""

    recipe: Recipe
    """The release as it is with the edits."""
    original: str
    text: str
    notes: tuple[str, ...] = ()
    """A sentence for each edit that the user did not spell out."""

    @classmethod
    def of(cls, recipe: Recipe) -> "EditedRelease":
        """Return the release as its file is now."""
        text = read(recipe.workspace, recipe.files[0])
        return cls(recipe, text, text)._with_text(text)

    @property
    def file(self) -> str:
        return self.recipe.files[0]

    @property
    def is_changed(self) -> bool:
        return self.text != self.original

    def noting(self, note: str) -> "EditedRelease":
        return replace(self, notes=(*self.notes, note))

    def put(self, values: Mapping[rewrite.Path, str | None]) -> "EditedRelease":
        """Set some keys. None writes `null`."""
        text = self.text
        for path, value in values.items():
            text = rewrite.put(text, path, rewrite.scalar(value) if value else "null")
        return self._with_text(text)

    def with_merge(self, source: str, merge: Mapping[str, object]) -> "EditedRelease":
        """Add an entry to a source's `merge` list."""
        path = ("sources", source, "merge")
        entry = rewrite.mapping(merge)
        return self._with_text(rewrite.append(self.text, path, entry, self._merge_entries(source)))

    def with_head(self, source: str, index: int, commit: str) -> "EditedRelease":
        """Pin one entry of a source's `merge` list at another commit."""
        text, path = self._own_merge(source, index)
        return self._with_text(rewrite.put(text, (*path, "commit"), commit))

    def without_merge(self, source: str, index: int) -> "EditedRelease":
        return self._with_text(rewrite.remove(*self._own_merge(source, index)))

    def without_patch(self, listed: ListedPatch) -> "EditedRelease":
        """Remove a patch's entry, or drop it if it is inherited or is one of a series."""
        if own := self._own_place(listed.path, listed.entry):
            edited = self._with_text(rewrite.remove(self.text, own))
        else:
            edited = self._with_patch_entry(listed, {"drop": self._name_for(listed)})
        return self._if_only_changes(listed, edited, None)

    def with_patch_file(
        self, listed: ListedPatch, file: str, keys: Mapping[str, object]
    ) -> "EditedRelease":
        """Put another file in a patch's place, with some further keys."""
        new = {"file": self._relative(file), **keys}
        own = self._own_place(listed.path, listed.entry)
        if own and not keys and listed.entry.fields.keys() == {"file"}:
            edited = self._with_text(
                rewrite.put(self.text, own, rewrite.scalar(self._relative(file)))
            )
        else:
            edited = self._with_patch_entry(listed, {"replace": self._name_for(listed), **new})
        return self._if_only_changes(listed, edited, file)

    @property
    def was_saved_meanwhile(self) -> bool:
        return read(self.recipe.workspace, self.file) != self.original

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Write the file, and put the old one back if the block fails."""
        workspace = self.recipe.workspace
        path, old = workspace.root / self.file, workspace.path(self.file).read_bytes()
        is_copy = not path.exists()  # Of a built-in release.
        if not self.is_changed:
            yield
            return
        write(path, self.text.replace("\n", "\r\n" if b"\r" in old else "\n"))
        try:
            yield
        except BaseException:
            if is_copy:
                path.unlink()
            else:
                write(path, old)
            raise

    def _with_text(self, text: str) -> "EditedRelease":
        recipe = load(self.recipe.workspace, f"./{self.file}", {self.file: text})
        return replace(self, recipe=recipe, text=text)

    @cached_property
    def _own(self) -> Node:
        """The file's own settings, with their paths as in the merged release."""
        return inherit.anchor_paths(document.parse(self.text, self.file))

    def _own_place(self, path: rewrite.Path, entry: Node) -> rewrite.Path | None:
        """Return where a list's entry is written in this file, if it is written there as it is."""
        items = self._own.nearest(*path).value if rewrite.has_path(self.text, path) else None
        if entry.file != self.file or not isinstance(items, list):
            return None
        same = (
            n
            for n, item in enumerate(items)
            if (item.line, item.plain()) == (entry.line, entry.plain())
        )
        return next(((*path, index) for index in same), None)

    def _own_merge(self, source: str, index: int) -> tuple[str, rewrite.Path]:
        """Return a text that has an entry of `merge` written out, and the entry's place in it."""
        path = ("sources", source, "merge")
        if own := self._own_place(path, self.recipe.root.nearest(*path, index)):
            return self.text, own
        # A list replaces the inherited one, and the order matters, so all of it is written out.
        entries = ", ".join(self._merge_entries(source))
        return rewrite.put(self.text, path, f"[{entries}]"), (*path, index)

    def _merge_entries(self, source: str) -> list[str]:
        def entry(merge: Merge) -> str:
            keys = merge.model_dump(mode="json", exclude_unset=True, exclude_none=True)
            is_relative = (
                merge.url and inherit.is_local(merge.url) and not merge.url.startswith("/")
            )
            return rewrite.mapping(
                keys | ({"url": self._relative(keys["url"])} if is_relative else {})
            )

        return [*map(entry, self.recipe.release.sources[source].merge)]

    def _with_patch_entry(
        self, listed: ListedPatch, entry: Mapping[str, object]
    ) -> "EditedRelease":
        return self._with_text(rewrite.append(self.text, listed.path, rewrite.mapping(entry), []))

    def _name_for(self, listed: ListedPatch) -> str:
        """Return a patch's name, or its path if another patch has the same name."""
        patch = listed.patch
        namesakes = {one.file for one in self.recipe.patches() if one.name == patch.name}
        return patch.name if len(namesakes) == 1 else self._relative(patch.file)

    def _relative(self, name: str) -> str:
        """Return the path by which this file names a file of the workspace."""
        root = self.recipe.workspace.root
        return os.path.relpath(root / name, root / PurePosixPath(self.file).parent)

    def _if_only_changes(
        self, listed: ListedPatch, edited: "EditedRelease", file: str | None
    ) -> "EditedRelease":
        """Return an edit that was to change one patch's file, or raise if it changes any other.

        That can happen to a file that is listed twice, or with YAML's `<<`.
        """
        expected = [
            (one.owner, file if one == listed else one.patch.file)
            for one in self.recipe.listed_patches()
        ]
        actual: Sequence[object] = [
            (one.owner, one.patch.file) for one in edited.recipe.listed_patches()
        ]
        if actual != [pair for pair in expected if pair[1]]:
            message = f"{listed.entry.where}: {listed.patch.name} cannot be changed on its own"
            raise BadInput(message, f"Edit {self.file} by hand.")
        return edited
