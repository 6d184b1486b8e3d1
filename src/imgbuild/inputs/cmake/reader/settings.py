"""The environment and the -D values that a source's build gives CMake."""

import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

from imgbuild.inputs.cmake.reader.scope import definitions
from imgbuild.inputs.cmake.reader.values import UNKNOWN, either
from imgbuild.recipe.environment import laid_over
from imgbuild.recipe.release import Release
from imgbuild.recipe.source import Build

_DEFINED = re.compile(r"(?<![\w-])-D ?([\w.+-]+)(?::\w+)?=")
_FOR_A_COMPILER = re.compile(r"\b(C|CXX|CPP|CUDA|NVCC)\w*FLAGS\+?=|(^|/)(gcc|g\+\+|cc|c\+\+|nvcc) ")
_ASSIGNMENT = re.compile(r"(?<![^\s;&|(])([A-Za-z_]\w*)=")


def environment(release: Release, source: str) -> dict[str, str]:
    """Return the environment in which a source's build runs CMake."""
    build = release.sources[source].build
    env: dict[str, str] = {}
    for layer in (
        release.toolchain_environment,
        release.build_environment(source) if build else {},
    ):
        env |= laid_over(layer, env)
    env["TORCH_CUDA_ARCH_LIST"] = release.cuda_arch
    # What a shell command assigns is known only to the shell.
    assigned = _ASSIGNMENT.findall("\n".join(_cmake_commands(build)))
    return env | dict.fromkeys(assigned, UNKNOWN)


def defined(release: Release, source: str, pyproject: bytes | None) -> dict[str, str]:
    """Return the -D values that a source's build gives CMake.

    They come from scikit-build-core's settings, CMAKE_ARGS and `run`. Later ones win, as they do in
    the build.
    """
    build = release.sources[source].build
    env = environment(release, source)
    variables = dict(_from_pyproject(pyproject)) if build and build.yields == "wheel" else {}
    variables |= definitions(env.get("SKBUILD_CMAKE_ARGS", "").split(";"))
    pairs = (item.partition("=") for item in env.get("SKBUILD_CMAKE_DEFINE", "").split(";"))
    variables |= {name.strip(): value for name, equals, value in pairs if equals}
    variables |= _definitions(_words(env.get("CMAKE_ARGS", "")))
    for name, value in _from_commands("\n".join(_cmake_commands(build)), env):
        variables[name] = either([variables.get(name, value), value])
    return variables


def _cmake_commands(build: Build | None) -> tuple[str, ...]:
    """Return the `run` commands, if they may run CMake for the build.

    A wheel's `run` commands come after its build, so they cannot affect it.
    """
    runs_cmake = build and build.yields == "files" and "cmake" in "".join(build.run).lower()
    return build.run if build and runs_cmake else ()


def _from_commands(script: str, env: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the variables that shell commands define with -D.

    Outside a cmake command line, a -D may be for CMake or for a compiler, so its value is unknown.
    """
    for is_command, group in groupby(_words(script), lambda word: bool(word.strip("();&|\n"))):
        words = list(group) if is_command else []
        if any(re.fullmatch(r"(.*/)?cmake3?", word) for word in words):
            yield from _definitions([part for word in words for part in _expand(word, env)]).items()
        elif not _FOR_A_COMPILER.search(" ".join(words)):
            yield from ((name, UNKNOWN) for name in _DEFINED.findall(" ".join(words)))


def _words(script: str) -> list[str]:
    """Split a script as the shell does, without comments. Each separator is a word of its own."""
    text = re.sub(r"(?m)(^|\s)#.*", r"\1", script.replace("\\\n", " "))
    lexer = shlex.shlex(text, posix=True, punctuation_chars="();&|\n")
    lexer.whitespace = " \t"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return [word for word in lexer if word.strip("()")]
    except ValueError:  # An odd quote, as in a here-document.
        return re.findall(r"""[^\s"'()]+|\n""", text)


def _expand(word: str, env: dict[str, str]) -> list[str]:
    """Return the words of an environment variable, if the word is just a reference to one."""
    name = re.fullmatch(r"\$\{?(\w+)\}?", word)
    return env[name[1]].split() if name and name[1] in env else [word]


def _definitions(words: list[str]) -> dict[str, str]:
    """Return the -D values among some words. One that the shell would expand is unknown."""
    pairs = definitions(words).items()
    return {name: UNKNOWN if re.search(r"[$`]", value) else value for name, value in pairs}


def _from_pyproject(content: bytes | None) -> Iterator[tuple[str, str]]:
    """Yield the CMake variables that `[tool.scikit-build.cmake]` defines."""
    # A file that cannot be read is reported where the package's metadata is read.
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        cmake = tomllib.loads((content or b"").decode())["tool"]["scikit-build"]["cmake"]
        for name, value in cmake.get("define", {}).items():
            yield name, str(value) if isinstance(value, str | bool) else UNKNOWN
        yield from definitions(cmake.get("args", ())).items()
