"""Writes what reading CMake predicts of a build into files, which predictions.sh checks."""

import re
from collections.abc import Iterator
from contextlib import suppress

from imgbuild.core.errors import CheckFailed
from imgbuild.core.hashing import is_full_git_hash
from imgbuild.inputs.cmake.reader.assumptions import assumptions
from imgbuild.inputs.cmake.reader.declaration import DECISIVE, FROM_WHERE, Declared
from imgbuild.inputs.cmake.reader.reading import Reading
from imgbuild.inputs.cmake.reader.scope import PROGRAMS
from imgbuild.inputs.cmake.reader.settings import environment
from imgbuild.inputs.cmake.reader.survey import ROOT, folder_of
from imgbuild.inputs.cmake.reader.values import UNKNOWN, if_set, shown, with_gaps
from imgbuild.inputs.git.objects import Objects
from imgbuild.inputs.git.tree import Tree
from imgbuild.recipe.load import Recipe
from imgbuild.recipe.lock import GIT_CRATES, SourcePin
from imgbuild.recipe.source import Dep
from imgbuild.store.records import Memo

# Folders and programs, which must match anything. The reader has its own names for the trees'
# folders, and does not know where programs are.
_LOCATIONS = re.compile(
    rf"(?<![\w./-])({ROOT}|{folder_of('')}[^/ ]+|{'|'.join(PROGRAMS.values())})(?![\w.-])"
)
_SWITCHES = {
    **dict.fromkeys(("1", "ON", "YES", "TRUE", "Y"), "ON"),
    **dict.fromkeys(("0", "OFF", "NO", "FALSE", "N", ""), "OFF"),
}

_PREDICTIONS = Memo("predictions", dict[str, str])


def predictions(
    recipe: Recipe, name: str, pin: SourcePin, native: str, objects: Objects
) -> dict[str, str]:
    """Return the text of each file by its name. `native` is the tree that the compile is given."""
    release = recipe.release
    deps = {dep: pinned for dep, pinned in pin.deps.items() if not dep.startswith(GIT_CRATES)}

    def work() -> dict[str, str]:
        reading = Reading(recipe, name, Tree.load(objects, native))
        trees = {folder_of(dep): Tree.load(objects, pinned.result) for dep, pinned in deps.items()}
        reading.files.replace({ROOT: reading.tree} | trees)
        commits = {dep: pinned.commit for dep, pinned in deps.items()}
        files = {
            "pins.cmake": "".join(_pins_cmake(reading, commits)),
            "downloads": "".join(reading.downloads().to_watch()),
        }
        return {file: text for file, text in files.items() if text}

    pins = [native, {dep: [pinned.commit, pinned.result] for dep, pinned in deps.items()}]
    source = release.sources[name].model_dump(
        mode="json", include={"cmake", "deps", "build"}, exclude_unset=True
    )
    settings = [name, source, environment(release, name), release.accept]
    return objects.store.memo(_PREDICTIONS, [pins, settings], work)


def _pins_cmake(reading: Reading, commits: dict[str, str]) -> Iterator[str]:
    """Yield the lines of pins.cmake: each pin, its expected declaration, and its assumptions."""
    declared: dict[str, Declared] = {}
    with suppress(CheckFailed):  # Locking has reported it.
        declared = reading.survey(commits).declared if reading.listed else {}
    if not (reading.source.cmake or declared):
        return
    yield "# What the lock was made for. See pins.cmake among the scripts.\n"
    settings = {name: reading.source.deps.get(name, Dep()) for name in commits}
    deps = {name: declared[name] for name in sorted(commits) if name in declared}
    for name, dep in deps.items():
        yield _call("pin", name, folder_of(name), commits[name])
        for keyword, value in _expected(dep, settings[name]):
            yield _call("expect", name, keyword, _pattern(value), shown(value))
    top = next((path for path in reading.listed if path.endswith("CMakeLists.txt")), None)
    followed = {name: dep for name, dep in deps.items() if not settings[name].override}
    for name, variable, value in assumptions(reading, followed) if top else ():
        text = " ".join(with_gaps(value).replace(";", " ").split())
        pattern = _pattern(_SWITCHES.get(text.upper(), text) if variable.kind == "CACHE" else text)
        yield _call("assume", f"/src/{reading.name}/{top}", name, *variable, pattern, shown(value))


def _expected(dep: Declared, settings: Dep) -> Iterator[tuple[str, str]]:
    """Yield each keyword that decides a dependency's files, with the value that it must have."""
    words = dict.fromkeys(DECISIVE, "") | dict(dep.decisive)
    url = words["GIT_REPOSITORY"]
    # A commit is the same in any repository, and CMake rewrites a relative URL.
    if url.startswith(".") or is_full_git_hash(if_set(words["GIT_TAG"]) or ""):
        del words["GIT_REPOSITORY"]
    for keyword, value in words.items():
        if not (settings.override and (dep.unclear or keyword in FROM_WHERE)):
            yield keyword, value


def _pattern(value: str) -> str:
    """Return a CMake regular expression for a value, in which an unknown part matches anything."""
    text = _LOCATIONS.sub(UNKNOWN, with_gaps(value))
    pieces = re.split(f"[ {UNKNOWN}]*{UNKNOWN}[ {UNKNOWN}]*", text)
    return ".*".join(re.sub(r"[][\\^$.|?*+()]", r"\\\g<0>", piece) for piece in pieces)


def _call(function: str, *arguments: str) -> str:
    """Return a call of `imgbuild_FUNCTION`. CMake expands nothing in its bracket arguments."""
    longest = max(map(len, re.findall("=*", "".join(arguments))))
    fence = "=" * (longest + 1)
    return f"imgbuild_{function}({' '.join(f'[{fence}[{text}]{fence}]' for text in arguments)})\n"
