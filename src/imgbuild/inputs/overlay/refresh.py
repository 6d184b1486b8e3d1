"""`python_from`: a source's Python over the binaries that a base has from another commit."""

import re
from contextlib import suppress
from dataclasses import dataclass

from imgbuild.core.display import plural, some
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.inputs.git.clone import clone
from imgbuild.inputs.git.remotes import Remotes
from imgbuild.inputs.git.tree import SUBMODULE, Entry, Tree
from imgbuild.inputs.sources.trees import ResolvedSource
from imgbuild.recipe.overlay import PythonFrom

_NATIVE = re.compile(
    r"(?!(benchmarks?|docs|examples|tests?)/)"
    r"(.*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|inl|pyx|rs|cmake)|(.*/)?(CMakeLists\.txt|Cargo\.lock|csrc/.*))"
)


@dataclass(frozen=True)
class Refresh:
    name: str
    """The package's import name."""
    given: PythonFrom
    url: str
    source: ResolvedSource
    remotes: Remotes
    where: str
    findings: Findings
    may_be_compiled: bool
    """False if the base's package is known to have no compiled file."""

    def find_commit(self, version: str | None) -> str | None:
        """The commit that the base's package was built from, if the source's repository has it."""
        if self.given.built_from:
            return self.remotes.resolve(self.url, self.given.built_from)
        public, _, local = (version or "").partition("+")
        if short := re.search(r"\bg([0-9a-f]{7,40})\b", local):
            with suppress(CheckFailed):
                return self.remotes.expand(self.url, short[1])
            return None
        for tag in (f"v{public}", public) if public else ():
            with suppress(CheckFailed):
                return self.remotes.resolve(self.url, f"refs/tags/{tag}")
        return None

    def tree_of(self, commit: str) -> Tree:
        return Tree.load(self.remotes.objects, clone(self.remotes, self.url, commit).tree)

    def changes(self, installed: Tree, commit: str | None) -> dict[str, Entry | None]:
        """Keep the files that the base's build generated, and delete those that our tree has
        removed."""
        folder = self.folder()
        ours = self.source.trees.result.below(folder).entries
        unknown = installed.entries.keys() - ours.keys()
        if commit:
            theirs = self.tree_of(commit)
            self._compare_native(theirs, folder, commit)
            stale = unknown & theirs.below(folder).entries.keys()
        else:
            # Python would import a package that has since become a module.
            modules = tuple(f"{path[:-3]}/" for path in ours if path.endswith(".py"))
            stale = {path for path in unknown if path.startswith(modules)}
            self._report_unknown_commit(sorted(p for p in unknown - stale if p.endswith(".py")))
        return dict.fromkeys(stale) | dict(ours)

    @property
    def _subject(self) -> Subject:
        return Subject(self.name, "python_from")

    def folder(self) -> str:
        entries = self.source.trees.result.entries
        guesses = [f"{top}{self.name}" for top in ("", "src/", "python/")]
        for folder in [self.given.from_] if self.given.from_ else guesses:
            if f"{folder}/__init__.py" in entries:
                return folder
        message = (
            f"{self.where}: {self.given.source} has no package {self.given.from_ or self.name}"
        )
        raise CheckFailed(message, "Give its folder, as in {source: NAME, from: FOLDER}.")

    def _compare_native(self, theirs: Tree, folder: str, commit: str) -> None:
        """Kernel sources inside the package are copied with it, for it to compile when it runs."""
        pins = self.source.pin.submodules
        links = {
            path: entry.blob for path, entry in theirs.entries.items() if entry.mode == SUBMODULE
        }
        apart = tuple(f"{path}/" for path in (*links, *pins))
        changed = self.source.trees.result.changes_from(theirs)
        native = [p for p in changed if _NATIVE.fullmatch(p) and not p.startswith(apart)]
        native += [path for path, pin in pins.items() if links.get(path, pin.commit) != pin.commit]
        if not native:
            self.findings.ok(
                self._subject, f"the native sources are those of the base's {commit[:12]}"
            )
            return
        detail = (
            f"{self.where}: the base's binaries were built from {commit[:12]}, and "
            f"{self.given.source} differs in {plural(len(native), 'native source')}: {some(native)}"
        )
        if not self.may_be_compiled and all(path.startswith(f"{folder}/") for path in native):
            copied = f"{plural(len(native), 'changed native source')} of a package with no binaries"
            self.findings.ok(self._subject, f"copied {copied}: {some(native)}")
        else:
            self._refuse_unless_accepted(detail, "Build it from source, choose a nearer base,")

    def _report_unknown_commit(self, staying: list[str]) -> None:
        stay = f", and these files of the base stay: {some(staying)}" if staying else ""
        has_native = any(map(_NATIVE.fullmatch, self.source.trees.result.entries))
        if not (self.may_be_compiled or has_native):
            self.findings.ok(
                self._subject, f"neither the base's package nor ours is compiled{stay}"
            )
            return
        detail = (
            f"{self.where}: the commit of the base's binaries is unknown, "
            f"so the native sources of {self.given.source} cannot be compared with it{stay}"
        )
        self._refuse_unless_accepted(detail, "Give it, as in {source: NAME, built_from: COMMIT},")

    def _refuse_unless_accepted(self, detail: str, fix: str) -> None:
        if self.given.native_may_differ:
            self.findings.ok(self._subject, f"accepted: {detail}")
        else:
            advice = f"{fix} or set 'native_may_differ: true'."
            self.findings.fail(self._subject, CheckFailed(detail, advice))
