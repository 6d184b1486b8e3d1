"""Paths that a source and a wheel, or two sources, would both install.

Only a build tells exactly what it installs. A clash is an error where it is certain: a module at
the top of the source's own package, or a file that `build.outputs` promises. A subpackage may be
left out by the project, so a clash there is left to the check of the finished layers.
"""

import posixpath
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import combinations

from imgbuild.core.display import plural, some
from imgbuild.core.doubts import Doubt
from imgbuild.core.errors import CheckFailed
from imgbuild.core.findings import Findings, Subject
from imgbuild.core.warning_kinds import Warn
from imgbuild.inputs.git.tree import Tree
from imgbuild.inputs.python.metadata import Metadata
from imgbuild.inputs.python.solving.contents import Listing, Summary
from imgbuild.inputs.python.solving.indexes import Indexes
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import PythonPins, in_group
from imgbuild.recipe.source import Build

_NEVER_INSTALLED = {"benchmarks", "doc", "docs", "examples", "scripts", "test", "tests", "tools"}


@dataclass(frozen=True)
class _Files:
    """The tracked files that a source is expected to install."""

    tree: Tree
    paths: Mapping[str, str]
    """The path of each file in the tree, by its path in site-packages."""
    is_certain: bool
    """Whether the release or the project's name says that these are its packages."""

    def blob(self, path: str) -> str:
        return self.tree.entries[self.paths[path]].blob

    def differing(self, listing: Listing) -> list[str]:
        """Return the paths that a wheel also installs, with other content."""
        shared = sorted(self.paths.keys() & listing.keys())
        contents = self.tree.objects.read(map(self.blob, shared)) if shared else []
        pairs = zip(shared, contents, strict=True)
        return [path for path, data in pairs if (zlib.crc32(data), len(data)) != listing[path]]

    def surely_installs(self, paths: list[str]) -> bool:
        """Return whether any path is a module at a package's top, which is always installed."""
        return self.is_certain and any(re.fullmatch(r"([^/]+/)?[^/]+\.py", path) for path in paths)


def check_clashes(
    recipe: Recipe,
    ours: Mapping[str, Metadata],
    pins: PythonPins,
    summaries: Mapping[str, Summary],
    indexes: Indexes,
    findings: Findings,
) -> None:
    """Report the paths that a source would install along with a wheel or another source."""
    builds = recipe.release.builds
    files = {name: _expected_files(builds[name], source) for name, source in ours.items()}
    installed = in_group(pins.packages, "run")
    wheels = {
        n: summaries[n] for n, pin in installed.items() if n in summaries and not pin.is_sdist
    }
    prefer = recipe.release.python.prefer if recipe.release.python else ()
    # These sources are meant to win a clash. The check of the layers judges whether their settings
    # cover it.
    preferred = {name for name, source in ours.items() if source.name in prefer}
    preferred |= {name for name, build in builds.items() if build.overwrites}
    for name, build in builds.items():
        tops = {_top_module(path) for path in (files[name].paths if name in files else ())}
        tops |= {_top_module(_in_site(pattern)) for pattern in build.expected()}
        for wheel, summary in wheels.items():
            shares_module = tops & set(summary.modules)
            listing = indexes.listing(wheel, installed[wheel]) if shares_module else {}
            advice = f"Add {wheel} to 'python.exclude', or choose a version without those files."
            if name in preferred:
                _check_libraries(name, build, summary, advice, findings)
            elif name in files and (paths := files[name].differing(listing)):
                is_certain = files[name].surely_installs(paths)
                _report(name, summary.file, paths, is_certain, advice, findings)
            elif paths := [p for p in listing if any(_is_output(p, o) for o in build.expected())]:
                _report(name, summary.file, paths, True, advice, findings)
            else:
                _check_libraries(name, build, summary, advice, findings)
    for first, second in combinations(builds, 2):
        if first in ours and second in ours and ours[first].name == ours[second].name:
            message = f"it and the source {second} both build {ours[first].name}"
            findings.fail(Subject(first, "files"), CheckFailed(message, "Keep only one."))
        elif not preferred & {first, second}:
            _check_sources(first, second, builds, files, findings)


def _check_libraries(
    name: str, build: Build, wheel: Summary, advice: str, findings: Findings
) -> None:
    """Report a shared library that a source builds and that a wheel has too.

    A process loads one library for each name, and the wheel's users find the wheel's copy first.
    """
    for pattern in build.expected():
        ours = posixpath.basename(pattern)
        if not re.match(r"lib[\w+.-]+\*?\.so", ours):
            continue
        staying = (path for path in wheel.libraries if path not in build.links)
        theirs = (path for path in staying if _same_library(posixpath.basename(path), ours))
        if path := next(theirs, None):
            detail = f"it builds {pattern}, and {wheel.file} has {path}, which would load instead"
            advice = f"Add {path} to 'build.replaces'. Or: {advice}"
            # A library inside our own Python package may just share its name with another.
            if build.yields == "files" or pattern.startswith("/"):
                findings.fail(Subject(name, "files"), CheckFailed(detail, advice))
            else:
                doubt = Doubt("library-name", path)
                detail = detail.replace("would", "may")
                findings.doubt(doubt, Subject(name, "files"), detail, advice)


def _check_sources(
    first: str,
    second: str,
    builds: Mapping[str, Build],
    files: Mapping[str, _Files],
    findings: Findings,
) -> None:
    """Report the paths that two sources would both install."""
    other = f"the source {second}"
    advice = "Keep one of them, or patch one to leave those files out."
    if first in files and second in files:
        first_files = files[first]
        second_files = files[second]
        shared = sorted(first_files.paths.keys() & second_files.paths.keys())
        if paths := [path for path in shared if first_files.blob(path) != second_files.blob(path)]:
            is_certain = first_files.surely_installs(paths) and second_files.surely_installs(paths)
            _report(first, other, paths, is_certain, advice, findings)
    both = set(builds[first].expected()) & set(builds[second].expected())
    if paths := sorted(path for path in both if not re.search(r"[*?\[]", path)):
        _report(first, other, paths, any(path.startswith("/") for path in paths), advice, findings)


def _report(
    name: str, other: str, paths: list[str], is_certain: bool, advice: str, findings: Findings
) -> None:
    subject = Subject(name, "files")
    listed = f"{plural(len(paths), 'path')}: {some(paths, 3)}"
    advice += " Or choose the winner in 'python.prefer' or 'build.replaces'."
    if is_certain:
        findings.fail(subject, CheckFailed(f"it and {other} both install {listed}", advice))
    else:
        advice = f"Unless its build leaves them out, it is refused after the compile. {advice}"
        detail = f"it and {other} may both install {listed}"
        findings.warn(Warn.GATED_LATER, subject, detail, advice)


def _expected_files(build: Build, source: Metadata) -> _Files:
    """Return the tracked files that a source's package is expected to install."""
    tree = source.tree.below(build.subdir)
    entries = tree.entries
    named = build.packages or tuple(_named_after(source.name, entries))[:1]
    paths = {
        path.removeprefix(f"{posixpath.dirname(root)}/"): path
        for root in named or _other_packages(entries)
        for path, entry in entries.items()
        if (path == root or path.startswith(f"{root}/")) and entry.is_file
    }
    return _Files(tree, paths, is_certain=bool(named))


def _named_after(project: str, paths: Collection[str]) -> Iterator[str]:
    """Yield the package folders or modules of a tree that have the project's name."""
    module = project.replace("-", "_")
    for root in (module, f"src/{module}", f"python/{module}"):
        if f"{root}/__init__.py" in paths:
            yield root
        elif f"{root}.py" in paths:
            yield f"{root}.py"


def _other_packages(paths: Collection[str]) -> set[str]:
    """Return the top folders that hold Python files and may be installed."""
    matches = (re.fullmatch(r"((?:src/|python/)?+(\w+))/.*\.py", path) for path in paths)
    return {match[1] for match in matches if match and match[2] not in _NEVER_INSTALLED}


def _top_module(path: str) -> str:
    return re.split(r"[/.]", path)[0]


def _in_site(pattern: str) -> str:
    return re.sub(r"^.*(site|dist)-packages/", "", pattern)


def _is_output(path: str, pattern: str) -> bool:
    """Return whether a wheel's path matches a pattern of `build.outputs`.

    A pattern with `*` in a folder, or at the start of the file name, is too vague to match.
    """
    folder, name = posixpath.split(_in_site(pattern))
    return (
        posixpath.dirname(path) == folder
        and name[:1] != "*"
        and fnmatchcase(path, _in_site(pattern))
    )


def _same_library(theirs: str, ours: str) -> bool:
    """Return whether two file names are of one library, as `libnccl.so` and `libnccl.so.2` are."""
    only_version_differs = theirs.startswith(f"{ours}.") or ours.startswith(f"{theirs}.")
    return fnmatchcase(theirs, ours) or only_version_differs
