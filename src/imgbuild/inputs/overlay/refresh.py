"""`python_from`: lays a source's Python over a base's binaries, built from another commit."""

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

# The files that are compiled or that control a compile, outside the folders that are not built.
_NATIVE = re.compile(
    r"(?!(benchmarks?|docs|examples|tests?)/)"
    r"(.*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|inl|pyx|rs|cmake)|(.*/)?(CMakeLists\.txt|Cargo\.lock|csrc/.*))"
)


@dataclass(frozen=True)
class Refresh:
    """Replaces the Python files of one installed package with those of a source."""

    name: str
    """The package's import name."""
    python_from: PythonFrom
    url: str
    source: ResolvedSource
    remotes: Remotes
    where: str
    findings: Findings
    may_be_compiled: bool
    """False if the base's package is known to have no compiled file."""

    def find_commit(self, version: str | None) -> str | None:
        """Return the commit that the base's package was built from, or None if it is not found.

        Without `built_from`, it comes from the `+gHASH` of the version, or else from the version's
        tag.
        """
        if self.python_from.built_from:
            return self.remotes.resolve(self.url, self.python_from.built_from)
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
        """Return the changes that turn the installed package into the source's.

        A file that only the base has is deleted if the source has removed it since `commit`. Any
        other stays, since the base's build may have generated it.
        """
        folder = self.folder()
        ours = self.source.trees.result.below(folder).entries
        only_in_base = installed.entries.keys() - ours.keys()
        if commit:
            base_tree = self.tree_of(commit)
            self._compare_native(base_tree, folder, commit)
            stale = only_in_base & base_tree.below(folder).entries.keys()
        else:
            # Delete a package that has since become a module, since Python would import the
            # package.
            modules = tuple(f"{path[:-3]}/" for path in ours if path.endswith(".py"))
            stale = {path for path in only_in_base if path.startswith(modules)}
            staying = sorted(p for p in only_in_base - stale if p.endswith(".py"))
            self._report_unknown_commit(staying)
        return dict.fromkeys(stale) | dict(ours)

    @property
    def _subject(self) -> Subject:
        return Subject(self.name, "python_from")

    def folder(self) -> str:
        """Return the package's folder in the source's tree."""
        entries = self.source.trees.result.entries
        guesses = [f"{top}{self.name}" for top in ("", "src/", "python/")]
        for folder in [self.python_from.from_] if self.python_from.from_ else guesses:
            if f"{folder}/__init__.py" in entries:
                return folder
        package = self.python_from.from_ or self.name
        message = f"{self.where}: {self.python_from.source} has no package {package}"
        raise CheckFailed(message, "Give its folder, as in {source: NAME, from: FOLDER}.")

    def _compare_native(self, base_tree: Tree, folder: str, commit: str) -> None:
        """Fail if the native sources differ from those that the base's binaries were built from.

        Kernel sources inside a package with no binaries may differ. They are copied with it, and it
        compiles them at run time.
        """
        pins = self.source.pin.submodules
        links = {
            path: entry.blob for path, entry in base_tree.entries.items() if entry.mode == SUBMODULE
        }
        submodules = tuple(f"{path}/" for path in (*links, *pins))
        changed = self.source.trees.result.changes_from(base_tree)
        native = [p for p in changed if _NATIVE.fullmatch(p) and not p.startswith(submodules)]
        native += [path for path, pin in pins.items() if links.get(path, pin.commit) != pin.commit]
        if not native:
            detail = f"the native sources are those of the base's {commit[:12]}"
            self.findings.ok(self._subject, detail)
            return
        count = plural(len(native), "native source")
        detail = (
            f"{self.where}: the base's binaries were built from {commit[:12]}, and "
            f"{self.python_from.source} differs in {count}: {some(native)}"
        )
        if not self.may_be_compiled and all(path.startswith(f"{folder}/") for path in native):
            copied = f"{plural(len(native), 'changed native source')} of a package with no binaries"
            self.findings.ok(self._subject, f"copied {copied}: {some(native)}")
        else:
            self._refuse_unless_accepted(detail, "Build it from source, choose a nearer base,")

    def _report_unknown_commit(self, staying: list[str]) -> None:
        """Fail if the base's commit is unknown, unless neither package has compiled parts."""
        stay = f", and these files of the base stay: {some(staying)}" if staying else ""
        has_native = any(map(_NATIVE.fullmatch, self.source.trees.result.entries))
        if not (self.may_be_compiled or has_native):
            detail = f"neither the base's package nor ours is compiled{stay}"
            self.findings.ok(self._subject, detail)
            return
        detail = (
            f"{self.where}: the commit of the base's binaries is unknown, "
            f"so the native sources of {self.python_from.source} cannot be compared with it{stay}"
        )
        self._refuse_unless_accepted(detail, "Give it, as in {source: NAME, built_from: COMMIT},")

    def _refuse_unless_accepted(self, detail: str, fix: str) -> None:
        if self.python_from.native_may_differ:
            self.findings.ok(self._subject, f"accepted: {detail}")
        else:
            advice = f"{fix} or set 'native_may_differ: true'."
            self.findings.fail(self._subject, CheckFailed(detail, advice))
