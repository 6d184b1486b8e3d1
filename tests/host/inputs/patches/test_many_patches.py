"""A long list of patches on a large tree."""

import gc

from imgbuild.core.findings import Findings
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import FILE, Entry, Tree
from imgbuild.inputs.patches import series
from imgbuild.recipe.load import load
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store

FILES = 300


def test_only_the_last_tree_is_kept_and_each_earlier_one_can_be_had(ws, repo, monkeypatch):
    names = [f"{number}.diff" for number in range(12)]
    for number, name in enumerate(names):
        ws.write(f"versions/{name}", f"--- a/f{number}\n+++ b/f{number}\n@@ -1 +1 @@\n-a\n+b\n")
    ws.release(sources={"app": repo().pin() | {"patches": names}})
    recipe = load(Workspace(ws.root), "r1")
    objects = Objects(Store())
    entry = Entry(FILE, objects.write(b"a\n"))
    start = Tree(objects, {f"f{number}": entry for number in range(FILES)})
    whole_trees = []

    class Counting(series.Verdicts):
        def pin(self, *arguments):
            trees = (one for one in gc.get_objects() if isinstance(one, Tree))
            whole_trees.append(
                sum(one.objects is objects and len(one.entries) == FILES for one in trees)
            )
            return super().pin(*arguments)

    monkeypatch.setattr(series, "Verdicts", Counting)
    gc.collect()
    trees, _ = series.apply_all(
        start, recipe.release.sources["app"].patches, recipe, "app", Findings(), series.Target(None)
    )
    assert max(whole_trees) <= 3
    before, after = trees.around(5)
    assert list(after.changes_from(before)) == ["f5"]
    assert list(before.changes_from(start)) == ["f0", "f1", "f2", "f3", "f4"]
