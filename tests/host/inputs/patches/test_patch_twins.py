"""In a file with twins, a patch makes the change that was meant, or stops the build."""

import os
import random
import re
import subprocess
from collections import Counter

import pytest

from imgbuild.core.errors import BadInput
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.patches.series import Target, apply_one
from imgbuild.recipe.patch import Patch, read_patch
from imgbuild.recipe.workspace import Workspace
from imgbuild.store.store import Store


def kernel(name, limit):
    body = ["a = load()", "b = load()", "c = a + b", f"limit = {limit}", "check(c)", "store(c)"]
    return f"def {name}():\n" + "".join(f"    {line}\n" for line in [*body, "return c"]) + "\n\n"


def plain(diff):
    """As from `diff -u`, which has neither hashes nor headings."""
    return re.sub(rb"(?m)^(@@ .*? @@).*", rb"\1", diff[diff.index(b"--- ") :])


@pytest.fixture
def app(ws, repo):
    made = repo("app", {"k.py": kernel("first", 48) + kernel("second", 62)})
    made.fix = made.diff({"k.py": kernel("first", 48) + kernel("second", 48)})

    def release(upstream, patch, **keys):
        made.change({"k.py": upstream, "README": str(made.head)})
        ws.release(sources={"app": made.pin() | {"patches": [patch]}}, **keys)

    made.release = release
    return made


MOVED = "# A note.\n" * 10


def test_a_moved_diff_that_makes_a_function_like_its_sibling_is_applied(ws, app):
    ws.write("versions/fix.diff", app.fix)
    app.release(MOVED + kernel("first", 48) + kernel("second", 62), "fix.diff")
    assert ws.checkout()["k.py"] == MOVED + kernel("first", 48) + kernel("second", 48)
    assert ws.check().about("app patch fix") == "ok: applied"


@pytest.mark.parametrize("make", [bytes, plain])
@pytest.mark.parametrize("limit", [64, "blocks()"])
def test_a_sibling_does_not_show_that_a_diff_is_present(ws, app, make, limit):
    ws.write("versions/fix.diff", make(app.fix))
    app.release("\n" + kernel("first", 48) + kernel("second", limit), "fix.diff")
    assert "seems to be there already" in ws.check(code=1).about("app patch fix")


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize(
    ("limit", "message"), [(62, "fits at lines 12, 22"), (48, "line 22 has its old text")]
)
def test_a_hunk_that_has_a_twin_and_no_heading_is_refused(ws, app, limit, message, optional):
    ws.write("versions/fix.diff", plain(app.fix))
    patch = {"file": "fix.diff", "optional": optional}
    app.release(MOVED + kernel("first", limit) + kernel("second", 62), patch)
    assert message in ws.check(code=1).about("app patch fix")


def test_a_guess_is_accepted_only_for_the_file_that_was_looked_at(ws, app):
    ws.write("versions/fix.diff", plain(app.fix))
    twins = kernel("first", 62) + kernel("second", 62)
    app.release(twins, "fix.diff")
    case = re.search(r"add '(\S+)' to the list 'accept.patch'", ws.run("check", "r1", code=1).text)
    app.release(twins, "fix.diff", accept={"patch": [case[1]]})
    assert ws.check().about("app patch fix").startswith("ok: accepted")
    assert ws.checkout()["k.py"] == kernel("first", 62) + kernel("second", 48)
    app.release(MOVED + twins, "fix.diff", accept={"patch": [case[1]]})
    assert "fits at lines" in ws.check(code=1).about("app patch fix")


def test_a_guess_is_settled_by_making_the_diff_again_in_a_checkout(ws, app, tmp_path):
    ws.write("versions/fix.diff", plain(app.fix))
    app.release(kernel("first", 62) + kernel("second", 62), "fix.diff")
    ws.run("checkout", "r1", "app", tmp_path / "work", "--edit", "fix")
    ws.write("versions/fix.diff", subprocess.check_output(["git", "diff"], cwd=tmp_path / "work"))
    assert ws.check().about("app patch fix") == "ok: applied"


@pytest.mark.parametrize(
    ("find", "replace", "upstream", "message"),
    [
        ("limit = 62", "limit = 48", kernel("f", 48) + kernel("g", 64), "line 15 may be `limit"),
        ("limit = 62", "limit = 4", kernel("f", 48), "a part of a longer word"),
        ("62", "48", kernel("f", 48) + kernel("g", 64), "too short to show"),
        ("check(c)\n    save(c)", "check(c)", kernel("f", 48), "a part of the old text"),
    ],
    ids=["a twin", "a longer number", "no surroundings", "an open end"],
)
def test_an_edit_is_not_present_just_because_its_replacement_is(
    ws, app, find, replace, upstream, message
):
    app.release(upstream, ws.edits("fix", ("k.py", find, replace)))
    assert message in ws.check(code=1).about("app patch fix")


def test_an_edit_that_upstream_took_is_present(ws, app):
    app.release(kernel("f", 48), ws.edits("fix", ("k.py", "limit = 62", "limit = 48")))
    assert ws.check().about("app patch fix") == "ok: present"
    shown = {"file": "k.py", "contains": "limit = 48"}
    app.release(kernel("f", 48), ws.edits("fix", ("k.py", "62", "48"), obsolete_when=shown))
    assert ws.check().about("app patch fix") == "ok: present"


class Story:
    """A random file, a change to one of its functions, and what upstream did to the file since."""

    def __init__(self, seed, *, copies_target):
        self.random = chance = random.Random(seed)
        self.variety = chance.choice([1, 1, 1000])
        template = [self.line() for _ in range(chance.randint(3, 9))]
        functions = {f"f{n}": self.twin_of(template) for n in range(chance.randint(1, 4))}
        self.target = target = chance.choice(list(functions))
        old = functions[target]
        at = chance.randrange(len(old))
        # Its sibling's line, another number, a new line, one more, or none.
        other = chance.choice(list(functions.values()))[at]
        choices = [[other], [self.changed(old[at])], [self.line()], [old[at], self.line()], []]
        lines = chance.choice(choices)
        new = [*old[:at], *lines, *old[at + 1 :]]
        self.before, self.after = self.text(functions), self.text(functions | {target: new})
        around = slice(max(at - chance.randint(0, 2), 0), at + 1 + chance.randint(0, 2))
        self.find = "".join(old[around])
        self.replace = "".join(new[around.start : around.stop + len(lines) - 1])

        event = chance.choice(["nothing", "nothing", "took it", "reworded", "took and reworded"])
        own = list(new if "took" in event else old)
        meant = list(new)
        if "reworded" in event:
            index = chance.randrange(len(own))
            own[index] = re.sub(r"\d+\)", "limit)", own[index])
            if "took" in event or index < at:
                meant[index] = own[index]
            elif index > at:
                meant[index + len(lines) - 1] = own[index]
            elif old[at] in lines:
                meant[at] = own[at]
        if chance.random() < 0.4:
            functions["copy"] = self.twin_of(old) if copies_target else ["    pass\n"]
        names = [name for name in functions if name == target or chance.random() < 0.85]
        if chance.random() < 0.3:
            chance.shuffle(names)
        top = "# A note.\n" * chance.choice([0, 1, 2, 5, len(old) + 3, 30])
        functions = {name: functions[name] for name in names}
        self.upstream = top + self.text(functions | {target: own})
        self.meant = top + self.text(functions | {target: meant})

    @property
    def is_an_edit(self):
        """Whether `find` and `replace` say what the author meant, in the author's own file."""
        is_there = self.find in self.replace and self.replace in self.before
        return self.before.count(self.find) == 1 and not is_there

    def line(self):
        name = self.random.choice(["load", "store", "check", "scale", "wait", "send"])
        kind, argument = (self.random.randrange(self.variety) for _ in range(2))
        return f"    {name}{kind}(x{argument}, {self.random.randrange(4 * self.variety)})\n"

    def changed(self, line):
        return re.sub(r"\d+\)", f"{self.random.randrange(4 * self.variety)})", line)

    def twin_of(self, body):
        share = self.random.choice([0, 0.15, 0.15, 1])
        return [self.line() if self.random.random() < share else line for line in body]

    @staticmethod
    def text(functions):
        return "".join(f"def {name}():\n{''.join(body)}\n\n" for name, body in functions.items())

    def diff(self, folder, context):
        for side, text in (("a", self.before), ("b", self.after)):
            (folder / side).mkdir(exist_ok=True)
            (folder / side / "k.py").write_text(text)
        command = ["git", "diff", "--no-index", "--no-prefix", f"-U{context}", "a/k.py", "b/k.py"]
        return subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout


@pytest.mark.parametrize("kind", ["git diff", "git diff -U0", "diff -u", "diff -U0", "edit list"])
def test_a_random_patch_makes_the_change_that_was_meant_or_is_an_error(ws, tmp_path, kind):
    empty = Tree(Objects(Store()), {})
    states = Counter()
    wrong = []
    for seed in range(600 if os.environ.get("EXHAUSTIVE") else 100):
        # An edit means its text wherever that is, so a later copy of it would be meant too.
        story = Story(seed, copies_target=kind != "edit list")
        if story.before == story.after or (kind == "edit list" and not story.is_an_edit):
            continue
        name, content = (
            "p.yaml",
            {"edits": [{"file": "k.py", "find": story.find, "replace": story.replace}]},
        )
        if kind != "edit list":
            diff = story.diff(tmp_path, 0 if "U0" in kind else 3)
            name, content = "p.diff", diff if "git" in kind else plain(diff)
        ws.write(name, content)
        file = read_patch(Workspace(ws.root), Patch(file=name))
        try:
            outcome = apply_one(
                empty.with_files({"k.py": story.upstream.encode()}), file, Target(run_script=None)
            )
        except BadInput:
            continue
        if outcome.state != "drifted" and not outcome.guesses:
            states[outcome.state] += 1
            if outcome.tree.read("k.py").decode() != story.meant:
                wrong.append(seed)
    assert wrong == []
    assert states["applied"] and states["present"]  # It does not simply refuse all.
