"""Puts a small script, a shim, in the place of gcc, nvcc and ccache. Each shim starts call.py."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import process
from .call import IN_COMPILER
from .command import SOURCE_SUFFIXES
from .process import Environment
from .state import State
from .steps import EDITORS, READERS

_LARGEST_SHIM = 4096


@contextmanager
def installed(state: State, environment: Environment, cache: Path) -> Iterator[dict[str, str]]:
    """Install the shims for the time of the block, which gets the environment for the build."""
    # The mounted package is read-only. In a copy, Python keeps the bytecode for the next call.
    package = Path(__file__).parent
    no_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(package, state.folder / package.name, ignore=no_bytecode, dirs_exist_ok=True)

    launcher = state.folder / "launcher"  # It reaches an nvcc that only CMake knows of.
    _write_shim(launcher, state, environment)
    variables = {
        **environment,
        "PATH": f"{state.shims}:{environment['PATH']}",
        "CMAKE_CUDA_COMPILER_LAUNCHER": str(launcher),
    }
    if ccache := _find_real("ccache", state, environment):
        link(state.ccache, ccache[0])
        link(state.cache, cache)
        _write_shim(state.shims / "ccache", state, environment)
        # A build that calls the real ccache by its path would get results that nothing has checked.
        settings = state.folder / "ccache.conf"
        settings.write_text("disable = true\n")
        # The locale is part of ccache's key, so neither the base nor the release may choose it.
        for name in ("LANG", "LC_ALL", "LC_MESSAGES"):
            variables.pop(name, None)
        variables |= {"LC_CTYPE": "C.UTF-8", "CCACHE_CONFIGPATH": str(settings)}
    _wrap_host_compilers(state, environment)

    # nvcc is wrapped where it stands. Makefiles call it by path, and build tools find the toolkit
    # from that path, so a shim in another folder would be missed by some and mislead the others.
    with ExitStack() as undo:
        for nvcc in _find_nvccs(environment):
            real = nvcc.rename(nvcc.with_name("nvcc.real"))
            undo.callback(real.replace, nvcc)
            _write_shim(nvcc, state, environment, str(real))
        yield variables


def find_copied_shim(folder: Path, state: State) -> Path | None:
    """Return a file below the folder that is a copy of a shim. It would not work in an image."""
    signature = os.fsencode(_signature(state))
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            is_small_file = path.lstat().st_size <= _LARGEST_SHIM and path.is_file()
            if is_small_file and not path.is_symlink() and signature in path.read_bytes():
                return path
    return None


def link(path: Path, target: Path | str) -> None:
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def _wrap_host_compilers(state: State, environment: Environment) -> None:
    triplet = f"{os.uname().machine}-linux-gnu"
    tools = EDITORS + READERS if state.steps.is_dir() else ()
    for name in ("cc", "c++", "gcc", "g++", f"{triplet}-gcc", f"{triplet}-g++", *tools):
        for path in _find_real(name, state, environment):
            if Path(path).resolve() != state.ccache.resolve():  # As in /usr/lib/ccache.
                link(state.real_compilers / name, path)
                _write_shim(state.shims / name, state, environment, path)
                break


def _find_real(name: str, state: State, environment: Environment) -> list[str]:
    paths = (Path(path).absolute() for path in process.find_programs(name, environment))
    return [str(path) for path in paths if path.parent != state.shims]


def _find_nvccs(environment: Environment) -> Iterator[Path]:
    """Yield the real path of each nvcc that a build may call, unless it is wrapped already."""
    names = process.find_programs("nvcc", environment)[:1]
    names += [f"{environment.get('CUDA_HOME') or '/usr/local/cuda'}/bin/nvcc"]
    for name in [*names, environment.get("CUDACXX", "")]:
        path = Path(os.path.realpath(name))
        is_nvcc = path.name == "nvcc" and path.is_file()
        if is_nvcc and os.access(path.parent, os.W_OK) and not Path(f"{path}.real").exists():
            yield path


def _write_shim(path: Path, state: State, environment: Environment, compiler: str = "") -> None:
    """Write a shim. One with no compiler takes the compiler as its first argument, like ccache."""
    bash = process.find_programs("bash", environment)[0]
    lines = [f"#!{bash} -p", _signature(state)]  # With -p, bash ignores BASH_ENV and SHELLOPTS.
    call = ["start_wrapper", sys.executable, "call", str(state.folder)]
    if compiler:
        call.append(compiler)
        # Python takes ten times as long to start as bash. So links, and the calls that nvcc makes,
        # go straight to the compiler, unless they could ask for this machine's own processor.
        # A dry run that records its steps needs the links too.
        needs_no_wrapper = f"${IN_COMPILER}"
        if path.name != "nvcc" and not state.steps.is_dir():
            needs_no_wrapper += f' || ! "$* " =~ ({"|".join(map(re.escape, SOURCE_SUFFIXES))})" "'
        lines += [
            f"if [[ $* != *=native* && $* != *@* && ( {needs_no_wrapper} ) ]]; then",
            f'  {IN_COMPILER}=1 exec {shlex.quote(compiler)} "$@"',
            "fi",
        ]
    functions = state.folder / Path(__file__).parent.name / "python.sh"
    lines += [shlex.join(["source", str(functions)]), f'{shlex.join(call)} "$@"', ""]
    path.write_bytes(os.fsencode("\n".join(lines)))
    path.chmod(0o755)


def _signature(state: State) -> str:
    return f"# A shim of imgbuild's compiler wrapper in {state.folder}"
