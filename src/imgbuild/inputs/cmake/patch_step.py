"""The commands of a PATCH_COMMAND, carried out on a git tree. No program of a source is run."""

import posixpath
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from getopt import GetoptError, gnu_getopt
from pathlib import Path

from imgbuild.core import hashing
from imgbuild.core.errors import BadInput, CheckFailed
from imgbuild.inputs.cmake.patch_script import NotUnderstood, run_script
from imgbuild.inputs.cmake.reader.values import UNKNOWN
from imgbuild.inputs.git.tree import Entry, Tree
from imgbuild.inputs.patches.diff import apply as place
from imgbuild.inputs.patches.drift import Drifted
from imgbuild.recipe.lock import PatchPin, PatchState
from imgbuild.recipe.patch import Patch, PatchFile

MAX_NESTING = 8

_SILENCING_REDIRECT = re.compile(r"[12&]?>>?(/dev/null|&[12])")
# Git commands that restore a clean checkout. They do nothing to a tree that is still unchanged.
_RESETS = re.compile(
    r"(reset( -q)? --hard( HEAD)?|(checkout|restore)( -f| HEAD| --)* \.|checkout -f|stash"
    r"|clean( -[dfxq]+)+)( -q| --quiet)?"
)
# The options of `git apply` that decide the result, and so are passed on.
_APPLY_PASSED = ("ignore-whitespace", "ignore-space-change", "recount", "unidiff-zero")
_APPLY_PASSED_WITH_VALUE = ("whitespace=", "directory=", "include=", "exclude=")
# The options of `git apply` and `patch` that do not change the result of a diff that fits.
_APPLY_IGNORED = ("verbose", "quiet", "index", "3way", "reject")
_PATCH_IGNORED = ("forward", "batch", "force", "silent", "quiet", "verbose", "unified", "binary")
_PATCH_IGNORED_IF_FITS = ("no-backup-if-mismatch", "reject-file=", "fuzz=")


class PatchStep:
    """Applies the commands of a dependency's patch step to its tree.

    `root` is the dependency's folder as CMake sees it. `trees` holds the other trees that the
    commands may read, by folder. Each method that carries out a command returns whether it
    succeeds.
    """

    def __init__(
        self, tree: Tree, root: str, submodules: Collection[str], trees: Mapping[str, Tree]
    ) -> None:
        self.tree = self._start = tree
        self.root = root
        self.pins: dict[str, PatchPin] = {}
        self.unproven: dict[str, str] = {}
        """For each diff that only seems to be present, why that is not certain."""
        self._repositories = {root, *(f"{root}/{path}" for path in submodules)}
        self._trees = trees
        self._depth = 0

    def run(self, commands: Sequence[Sequence[str]]) -> None:
        """Carry out the commands in order, and raise if one would fail."""
        for command in commands:
            words = [word.replace("<SOURCE_DIR>", self.root) for word in command]
            if not self._chain(words, self.root):
                raise CheckFailed(f"'{' '.join(words)}' would fail")

    def _chain(self, words: Sequence[str], folder: str) -> bool:
        """Carry out commands that are joined by `&&`, `||` or `;`, as a shell would."""
        succeeded = True
        operator = ";"
        command: list[str] = []
        for word in [*words, ";"]:
            if word not in ("&&", "||", ";"):
                command.append(word)
                continue
            if command and (operator == ";" or succeeded == (operator == "&&")):
                plain = [w for w in command if not _SILENCING_REDIRECT.fullmatch(w)]
                succeeded = self._program(plain, folder)
            operator = word
            command = []
        return succeeded

    def _program(self, words: Sequence[str], folder: str) -> bool:
        """Carry out one command. Raise `NotUnderstood` if its effect cannot be determined."""
        if any(UNKNOWN in word for word in words):
            raise NotUnderstood(f"a variable in '{' '.join(words)}' has no known value")
        if self._depth > MAX_NESTING:
            raise NotUnderstood(f"commands are nested deeper than the limit of {MAX_NESTING}")
        self._depth += 1
        try:
            return self._dispatch([posixpath.basename(words[0]), *words[1:]], folder)
        except (GetoptError, IndexError, ValueError):
            raise NotUnderstood(f"'{' '.join(words)}' is not supported") from None
        finally:
            self._depth -= 1

    def _dispatch(self, words: list[str], folder: str) -> bool:
        """Carry out one command by its program's name. Raise ValueError if it is not supported."""
        # Pipes, redirections, globs and substitutions need a real shell. The script of `sh -c` is
        # checked later, a command at a time.
        if any(re.search(r"[|>`*]|\$[({\w]", word) for word in words if words[1:2] != ["-c"]):
            raise ValueError(words)
        match words:
            case ["true" | ":" | "echo", *_] | ["cmake", "-E", "true" | "echo", *_]:
                return True
            case ["git", "-C", inner, *rest]:
                return self._program(["git", *rest], _absolute(folder, inner))
            case ["cmake", "-E", "chdir", inner, *rest]:
                return self._program(rest, _absolute(folder, inner))
            case ["git", "apply", *rest] if folder in self._repositories:
                return self._git_apply(rest, folder)
            case ["git", *rest] if _RESETS.fullmatch(" ".join(rest)) and self.tree is self._start:
                return True
            case ["git", "submodule", "update", *rest] if set(rest) <= {"--init", "--recursive"}:
                return True  # The submodules are there already.
            case ["patch", *rest]:
                return self._patch(rest, folder)
            case ["sh" | "bash", "-c", script] if not re.search(r"[\n()]", script):
                return self._chain(shlex.split(script.replace("; ", " ; ")), folder)
            case ["cmake", "-E", "copy" | "copy_if_different", *files, to] | ["cp", *files, to]:
                return self._copy([_absolute(folder, file) for file in files], folder, to)
            case ["cmake", *options, "-P", script]:
                path = _absolute(folder, script)
                text = self._read(path).decode("utf-8-sig", "replace")
                return run_script(text, path, self._shown(path), options, folder, self._program)
        raise ValueError(words)

    def _git_apply(self, arguments: list[str], folder: str) -> bool:
        """Carry out `git apply`."""
        passed = [*_APPLY_PASSED, *_APPLY_PASSED_WITH_VALUE]
        long_options = ["check", "reverse", *passed, *_APPLY_IGNORED]
        parsed, files = gnu_getopt(arguments, "p:C:Rvq3", long_options)
        options = [name + value for name, value in parsed if name in ("-p", "-C")]
        options += [name for name, _ in parsed if name[2:] in _APPLY_PASSED]
        options += [f"{n}={value}" for n, value in parsed if f"{n[2:]}=" in passed]
        values = dict(parsed)
        files = [file for file in files if file != "<"]
        if not files or (folder != self.root and values.keys() & {"--include", "--exclude"}):
            raise ValueError(arguments)
        subfolder = self._inside(_absolute(folder, values.get("--directory", ".")))
        options += [f"--directory={subfolder}"] if subfolder else []
        reverse = bool(values.keys() & {"-R", "--reverse"})
        paths = (_absolute(folder, file) for file in files)
        return all(self._apply(p, options, reverse=reverse, dry="--check" in values) for p in paths)

    def _patch(self, arguments: list[str], folder: str) -> bool:
        """Carry out `patch`, as the equivalent `git apply`."""
        long_options = ["strip=", "input=", "directory=", "reverse", "dry-run", "ignore-whitespace"]
        long_options += [*_PATCH_IGNORED, *_PATCH_IGNORED_IF_FITS]
        parsed, rest = gnu_getopt(arguments, "p:i:d:RlNtfsur:F:", long_options)
        short = {"--strip": "-p", "--input": "-i", "--directory": "-d", "--reverse": "-R"}
        short["--ignore-whitespace"] = "-l"
        values = {short.get(name, name): value for name, value in parsed}
        inner = _absolute(folder, values.get("-d", "."))
        if "-i" in values and not rest:
            path = _absolute(inner, values["-i"])
        elif "-i" not in values and (redirect := re.fullmatch(r"< ?(\S+)", " ".join(rest))):
            path = _absolute(folder, redirect[1])
        else:
            raise ValueError(arguments)
        options = [f"-p{int(values.get('-p', ''))}", "--unidiff-zero"]
        options += ["--ignore-whitespace"] if "-l" in values else []
        options += [f"--directory={subfolder}"] if (subfolder := self._inside(inner)) else []
        return self._apply(path, options, reverse="-R" in values, dry="--dry-run" in values)

    def _apply(self, path: str, options: list[str], *, reverse: bool, dry: bool) -> bool:
        """Apply a diff, or only test it if `dry`.

        A diff that neither applies nor is already applied is an error, even before `|| true`.
        """
        diff = self._read(path)
        patched, result = self.tree.with_diff(diff, [*options, *(["-R"] if reverse else [])])
        if patched and not dry:
            self.tree = patched
            self._record(path, "applied")
        # A dry run in reverse is how a script tests whether the diff is already applied.
        elif patched and reverse:
            self._record_present(path, options)
        if patched or reverse:
            return bool(patched)
        if not self.tree.with_diff(diff, [*options, "-R"])[0]:
            raise CheckFailed(f"{self._shown(path)} does not apply:\n{result.err}")
        self._record_present(path, options)
        return not dry

    def _copy(self, files: list[str], folder: str, to: str) -> bool:
        """Carry out `cp` or `cmake -E copy`."""
        target = self._inside(_absolute(folder, to))
        is_folder = not target or any(path.startswith(f"{target}/") for path in self.tree.entries)
        if not files or (not is_folder and (len(files) > 1 or to.endswith("/"))):
            raise ValueError(to)
        for file in files:
            path = posixpath.join(target, posixpath.basename(file)) if is_folder else target
            self.tree = self.tree.changed({path: self._entry(file)})
            self._record(file, "applied")
        return True

    def _inside(self, path: str) -> str:
        """Return a path relative to the dependency's top. Raise if it is outside, or in .git."""
        if not f"{path}/".startswith(f"{self.root}/") or "/.git/" in f"{path}/".lower():
            raise NotUnderstood(f"it writes to {self._shown(path)}, outside the dependency's files")
        return path.removeprefix(self.root).lstrip("/")

    def _entry(self, path: str) -> Entry:
        for root, tree in {**self._trees, self.root: self.tree}.items():
            entry = tree.entries.get(path.removeprefix(f"{root}/"))
            if entry and entry.is_file:
                return entry
        raise CheckFailed(f"the tree has no file {self._shown(path)}")

    def _read(self, path: str) -> bytes:
        return self.tree.objects.read([self._entry(path).blob])[0]

    def _shown(self, path: str) -> str:
        """Return a path as messages show it, relative to the tree that holds it."""
        roots = (root for root in (*self._trees, self.root) if path.startswith(f"{root}/"))
        return path.removeprefix(f"{next(roots, UNKNOWN)}/")

    def _name(self, path: str) -> str:
        return f"cmake:{self._shown(path)}"

    def _record(self, path: str, state: PatchState) -> None:
        name = self._name(path)
        self.pins[name] = PatchPin(name=name, sha256=hashing.sha256(self._read(path)), state=state)
        self.unproven.pop(name, None)

    def _record_present(self, path: str, options: list[str]) -> None:
        """Record that the tree already has a diff, unless this step has recorded it before."""
        if (name := self._name(path)) not in self.pins:
            self._record(path, "present")
            if cause := _why_unproven(self.tree, self._read(path), options):
                self.unproven[name] = cause


def _absolute(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def _why_unproven(tree: Tree, diff: bytes, options: list[str]) -> str:
    """Return why it is not certain that a tree already has a diff, or "" if it is certain.

    Git can also reverse a diff at a twin of the intended place. So this asks for the same evidence
    as for a patch of the release.
    """

    def values(option: str) -> list[str]:
        return [word.removeprefix(option) for word in options if word.startswith(option)]

    tree = tree.below(["", *values("--directory=")][-1])
    strip = int(["1", *values("-p")][-1])
    patch = Patch(file="its.diff", strip=strip, exclude=tuple(values("--exclude=")))
    try:
        placed = place(tree, PatchFile(patch, Path(), {patch.file: diff}), None, is_installed=False)
    except (BadInput, Drifted) as error:
        return str(error)
    if placed.tree.entries != tree.entries:
        return "it also fits as a change that is still to be made"
    return "\n".join(guess.message for guess in placed.guesses)
