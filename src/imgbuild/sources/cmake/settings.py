"""The environment and the -D values that a source's build gives CMake."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress

from imgbuild.recipe.release import Release
from imgbuild.recipe.source import Build
from imgbuild.recipe.values import around_itself
from imgbuild.sources.cmake.values import UNKNOWN, either

_VALUE = r"""((?:"[^"]*"|'[^']*'|[^\s"';&|])*)"""
_DEFINITION = re.compile(rf"""(?<!\S)["']?-D ?([\w.+-]+)(?::\w+)?={_VALUE}""")
_ASSIGNMENT = re.compile(r"(?<![^\s;&|(])([A-Za-z_]\w*)=")


def environment(release: Release, build: Build | None) -> dict[str, str]:
    env: dict[str, str] = {}
    for layer in (release.toolchain.env, build.env if build else {}):
        for name, value in layer.items():
            env[name] = env.get(name, "").join(around_itself(name, value))
    env["TORCH_CUDA_ARCH_LIST"] = release.cuda_arch
    # What a shell command assigns is known only to the shell.
    assigned = _ASSIGNMENT.findall("\n".join(_cmake_commands(build)))
    return env | dict.fromkeys(assigned, UNKNOWN)


def defined(release: Release, build: Build | None, pyproject: bytes | None) -> dict[str, str]:
    """From scikit-build-core's settings, CMAKE_ARGS and `run`. Later ones win, as they do there."""
    env = environment(release, build)
    variables = dict(_from_pyproject(pyproject)) if build and build.yields == "wheel" else {}
    variables |= _definitions(env.get("SKBUILD_CMAKE_ARGS", "").replace(";", " "))
    pairs = (item.partition("=") for item in env.get("SKBUILD_CMAKE_DEFINE", "").split(";"))
    variables |= {name.strip(): value for name, equals, value in pairs if equals}
    variables |= _definitions(env.get("CMAKE_ARGS", ""))
    for command in _cmake_commands(build):
        for name, value in _definitions(command).items():
            variables[name] = either([variables.get(name, value), value])
    return variables


def _cmake_commands(build: Build | None) -> tuple[str, ...]:
    """A wheel's `run` comes after its build, and so has no say in it."""
    runs_cmake = build and build.yields == "files" and "cmake" in "".join(build.run).lower()
    return build.run if build and runs_cmake else ()


def _definitions(line: str) -> dict[str, str]:
    return {
        name: UNKNOWN if re.search(r"[$`]", value) else re.sub(r"""["']""", "", value)
        for name, value in _DEFINITION.findall(line)
    }


def _from_pyproject(content: bytes | None) -> Iterator[tuple[str, str]]:
    # A file that cannot be read is reported where the package's metadata is read.
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        cmake = tomllib.loads((content or b"").decode())["tool"]["scikit-build"]["cmake"]
        for name, value in cmake.get("define", {}).items():
            yield name, str(value) if isinstance(value, str | bool) else UNKNOWN
        yield from _definitions(" ".join(cmake.get("args", ()))).items()
