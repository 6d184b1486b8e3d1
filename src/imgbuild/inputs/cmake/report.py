"""Reports where a tree's CMake and the release's settings for it disagree."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from imgbuild.core.display import some
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.cmake.reader.declaration import Declared
from imgbuild.inputs.cmake.reader.survey import ROOT, Survey
from imgbuild.inputs.cmake.reader.values import UNKNOWN, alternatives
from imgbuild.inputs.git.tree import Tree
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import SourcePin
from imgbuild.recipe.source import CMake, Dep, Source


@dataclass(frozen=True)
class Report:
    """The checks of one source's `cmake` and `deps` settings against its CMake files."""

    recipe: Recipe
    name: str
    locked: SourcePin | None
    findings: Findings

    @property
    def _source(self) -> Source:
        return self.recipe.release.sources[self.name]

    @property
    def _subject(self) -> Subject:
        return Subject(self.name, "cmake")

    def _where(self, *path: str) -> str:
        return self.recipe.where("sources", self.name, *path)

    def _serves_many_versions(self, *path: str) -> bool:
        """Return whether a setting is allowed to match nothing in this tree.

        A built-in setting is, since it serves many versions. So is any setting in a trial.
        """
        node = self.recipe.root.nearest("sources", self.name, *path)
        return bool(self.recipe.trial) or self.recipe.workspace.is_as_shipped(node.file)

    def check_patterns(self, patterns: tuple[str, ...], tree: Tree) -> None:
        """Report the patterns of `cmake.files` that match nothing. Raise if none matches."""
        unmatched = [pattern for pattern in patterns if not tree.glob(pattern)]
        message = f"{self._where('cmake', 'files')}: the tree has none of {', '.join(unmatched)}"
        if len(unmatched) == len(patterns):
            raise CheckFailed(message, "Name the top CMakeLists.txt in 'cmake.files'.")
        if unmatched and not self._serves_many_versions("cmake", "files"):
            self.findings.fail(self._subject, CheckFailed(message, "Correct 'cmake.files'."))

    def check_variables(self, defined: Mapping[str, str]) -> None:
        """Warn of each entry of `cmake.variables` to which the build gives another value."""
        for name, value in (self._source.cmake or CMake()).variables.items():
            actual = defined.get(name, value)
            if actual != value and UNKNOWN not in actual:
                where = self._where("cmake", "variables", name)
                message = f"{where}: the build gives CMake {name}={actual}, so {value} is not used"
                advice = "Remove it from 'cmake.variables'."
                self.findings.warn(Warn.GATED_LATER, self._subject, message, advice)

    def warn_unpinned(self, surveyed: Survey) -> None:
        """Warn if a source without a `cmake` key declares downloads."""
        if surveyed.declared:
            where = next(iter(surveyed.declared.values())).where
            message = f"{where}: CMake would download {some(list(surveyed.declared))}, unpinned"
            advice = "Builds have no network. If this one runs CMake, give the source 'cmake: {}'."
            self.findings.warn(Warn.GATED_LATER, self._subject, message, advice)

    def check_survey(self, surveyed: Survey, wanted: list[Declared], tree: Tree) -> None:
        """Report what could not be read, and each dependency that CMake and `deps` disagree on."""
        # CMake skips the declaration of a dependency with `env`, so the compile cannot check it.
        settings = (self._source.deps.get(dep.name, Dep()) for dep in wanted)
        is_checked = not (self._source.build and any(d.env and not d.override for d in settings))
        for where, text, advice in surveyed.doubts:
            file = where.rpartition(":")[0]
            if is_checked or file not in tree.entries:
                self.findings.warn(Warn.GATED_LATER, self._subject, f"{where}: {text}", advice)
            else:
                doubt = Doubt("unread-cmake", f"{self.name}:{file}")
                self.findings.doubt(doubt, self._subject, f"{where}: {text}", advice)
        for dep in wanted:
            self._check_hand_over(dep, surveyed.local.get(dep.name, []), tree)
        for name in sorted(surveyed.declared.keys() - {dep.name for dep in wanted}):
            self._report_not_pinned(surveyed.declared[name])
        for name in sorted(self._source.deps.keys() - surveyed.declared.keys()):
            self._report_not_declared(name, surveyed)

    def _check_hand_over(self, dep: Declared, local: list[Declared], tree: Tree) -> None:
        """Check that CMake will use the pinned folder of a dependency."""
        subject = f"{self.name}/{dep.name}"
        if self.locked and dep.name not in self.locked.deps:
            self.findings.ok(subject, f"a new dependency, declared at {dep.where}")
        if dep.ignored:
            message = f"{dep.where}: these arguments are not used: {some(list(dep.ignored))}"
            self.findings.doubt(Doubt("unread-cmake", subject), subject, message)
        if self._source.deps.get(dep.name, Dep()).env:
            return
        advice = f"Under 'deps.{dep.name}', name in 'env' the variable that gives it its folder."
        if self._source.build and not dep.takes_source_dir:
            message = f"{dep.where}: CMake would clone {dep.name} itself, and has no network"
            self.findings.fail(subject, CheckFailed(message, advice))
        for other in local:
            if any(_is_in(folder, tree) for folder in alternatives(other.source_dir or "")):
                own_copy = f"the tree's own {dep.name}"
                message = f"{other.where} may use {own_copy}, and {dep.where} a clone"
                advice = f"Decide it with 'cmake.variables', or set 'skip' under 'deps.{dep.name}'."
                self.findings.fail(subject, CheckFailed(message, advice))

    def _report_not_pinned(self, dep: Declared) -> None:
        """Warn of a declared dependency that is neither pinned nor skipped."""
        if dep.name not in self._source.deps:
            subject = f"{self.name}/{dep.name}"
            message = f"{dep.where}: CMake may download {dep.name}, which is not pinned"
            self.findings.warn(Warn.GATED_LATER, subject, message, self._how_to_pin(dep))

    def _how_to_pin(self, dep: Declared) -> str:
        keys = [] if dep.url and dep.tag and not dep.unclear else ["'url'", "'commit'"]
        keys += ["'override: true'"] if dep.unclear else []
        keys += ["'env'"] if self._source.build and not dep.takes_source_dir else []
        pin = f"pin it with '{dep.name}: {{}}'"
        if keys:
            pin = f"give '{dep.name}' its {' and '.join(keys)}"
        return f"Under 'deps', {pin}, or give it 'skip: true'."

    def _report_not_declared(self, name: str, surveyed: Survey) -> None:
        """Report an entry of `deps` that the tree's CMake does not download."""
        settings = self._source.deps[name]
        others = surveyed.declared.keys() - self._source.deps.keys()
        close = get_close_matches(name.lower(), others, n=1, cutoff=0.87)
        advice = f"Remove it from 'deps'. If it is inherited, write '{name}: null' there."
        if local := surveyed.local.get(name):
            cause = f"{local[0].where} takes '{name}' from a folder, and downloads nothing"
        elif name in surveyed.ruled_out:
            cause = f"this build does not reach the declaration at {surveyed.ruled_out[name]}"
            advice = f"If it does, correct 'cmake.variables'. Otherwise: {advice}"
        elif self.locked and name in self.locked.deps:
            cause = f"the tree's CMake no longer declares '{name}'"
        else:
            cause = f"the tree's CMake declares no '{name}'"
            advice = f"Did you mean '{close[0]}'?" if close else advice
        subject = f"{self.name}/{name}"
        message = f"{self._where('deps', name)}: {cause}"
        if not settings.skip and (settings.commit or settings.tree or settings.patches):
            self.findings.fail(subject, CheckFailed(message, advice))
        elif not (settings.skip or settings.optional or self._serves_many_versions("deps", name)):
            advice += " If only some versions declare it, add 'optional: true'."
            self.findings.fail(subject, CheckFailed(message, advice))
        elif close:
            self.findings.warn(Warn.NOT_IN_RELEASE, subject, message, advice)


def _is_in(folder: str, tree: Tree) -> bool:
    """Return whether a folder, as the reader names it, exists in the source's tree."""
    inner = posixpath.normpath(folder).removeprefix(f"{ROOT}/")
    return folder.startswith(ROOT) and any(path.startswith(f"{inner}/") for path in tree.entries)
