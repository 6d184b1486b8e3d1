"""Downloads in a Python script whose failure is caught. It is parsed, and never run."""

import ast
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from imgbuild.core import python_source
from imgbuild.inputs.cmake.downloads.download import IGNORED, Download, Supplied, in_tree
from imgbuild.inputs.cmake.downloads.shell import network_program

_FETCHES = re.compile(r"(.*\.)?(urlretrieve|urlopen)|(requests|httpx)\.get")
_RUNS = re.compile(r"(subprocess\.)?(run|call|check_call|check_output)|os\.system")
_IGNORES_STATUS = re.compile(r"(subprocess\.)?(run|call)|os\.system")
_FILE_TESTS = re.compile(r"(.*\.)?(exists|isfile|is_file)")
_EXITS = ("sys.exit", "exit", "os._exit")
_CALLED_BY_SETUPTOOLS = ("run", "build_extension", "build_extensions")


@dataclass(frozen=True)
class _Place:
    """What surrounds a statement."""

    is_caught: bool = False
    is_guarded: bool = False
    """Whether it runs only if some file is missing."""
    is_writing: bool = False
    """Whether a file has been opened for writing, and so is empty."""


def swallowed(content: str, file: str, folder: str, supplied: Supplied) -> list[Download]:
    """Those that every build reaches: under no condition, or only that a file is missing."""
    try:
        module = python_source.parse(content)
    except (SyntaxError, ValueError, RecursionError):
        return []
    reader = _Reader(module)
    downloads = []
    for call, place in reader.fetches(module.body, _Place()):
        name = reader.destination(call)
        path = in_tree(folder, name) if name else None
        # Where the path is computed, its last part must at least be spelled out in the file.
        names = {posixpath.basename(text) for text in _strings(module) if "://" not in text}
        is_supplied = path in supplied if name else names & set(map(posixpath.basename, supplied))
        if not (is_supplied and (place.is_guarded or not place.is_writing)):
            text = f"{ast.unparse(call.func)}() {IGNORED}"
            downloads.append(Download(f"{file}:{call.lineno}", text, path))
    return downloads


class _Reader:
    def __init__(self, module: ast.Module) -> None:
        self.functions = {n.name: n for n in ast.walk(module) if isinstance(n, ast.FunctionDef)}
        self.followed: set[tuple[str, _Place]] = set()
        self.constants = {
            ast.unparse(node.targets[0]): node.value
            for node in module.body
            if isinstance(node, ast.Assign)
        }

    def destination(self, call: ast.Call) -> str | None:
        """The file that `urlretrieve` writes, if it is literal."""
        given = [*call.args[1:2], *(k.value for k in call.keywords if k.arg == "filename")]
        if not (given and ast.unparse(call.func).endswith("urlretrieve")):
            return None
        node = self.constants.get(ast.unparse(given[0]), given[0])
        return str(node.value) if isinstance(node, ast.Constant) else None

    def fetches(self, body: Sequence[ast.stmt], place: _Place) -> Iterator[tuple[ast.Call, _Place]]:
        for node in body:
            match node:
                case ast.If(test=test) if "__name__" in ast.unparse(test):
                    yield from self.fetches(node.body, place)
                case ast.If(test=ast.UnaryOp(op=ast.Not(), operand=test)) if _tests_a_file(test):
                    yield from self.fetches(node.body, replace(place, is_guarded=True))
                case ast.If(test=test) if _tests_a_file(test):
                    yield from self.fetches(node.orelse, replace(place, is_guarded=True))
                    place = replace(place, is_guarded=place.is_guarded or _leaves(node))
                case ast.If() if _leaves(node):
                    return
                case ast.Try():
                    is_caught = place.is_caught or not all(map(_stops, node.handlers))
                    yield from self.fetches(node.body, replace(place, is_caught=is_caught))
                    yield from self.fetches([*node.orelse, *node.finalbody], place)
                case ast.With():
                    yield from self._with(node, place)
                case ast.For():
                    yield from self.fetches(node.body, place)
                case ast.ClassDef():
                    for method in node.body:
                        if (
                            isinstance(method, ast.FunctionDef)
                            and method.name in _CALLED_BY_SETUPTOOLS
                        ):
                            yield from self.fetches(method.body, place)
                case ast.Expr() | ast.Assign() | ast.AnnAssign() | ast.Return():
                    yield from self._calls(node, place)

    def _with(self, node: ast.With, place: _Place) -> Iterator[tuple[ast.Call, _Place]]:
        for item in node.items:
            yield from self._calls(item, place)
            text = ast.unparse(item.context_expr)
            place = replace(
                place,
                is_caught=place.is_caught or "suppress(" in text,
                is_writing=place.is_writing or bool(re.search(r"open\(.*'wb?'", text)),
            )
        yield from self.fetches(node.body, place)

    def _calls(self, node: ast.AST, place: _Place) -> Iterator[tuple[ast.Call, _Place]]:
        for call in (inner for inner in ast.walk(node) if isinstance(inner, ast.Call)):
            name = ast.unparse(call.func)
            own = name.removeprefix("self.")
            if own in self.functions:
                if (own, place) not in self.followed:
                    self.followed.add((own, place))
                    yield from self.fetches(self.functions[own].body, place)
            elif _FETCHES.fullmatch(name) and place.is_caught:
                yield call, place
            elif _RUNS.fullmatch(name) and (program := _program(call)):
                is_unchecked = _IGNORES_STATUS.fullmatch(name) and isinstance(node, ast.Expr)
                if place.is_caught or (is_unchecked and "check=True" not in ast.unparse(call)):
                    yield call, replace(place, is_writing=place.is_writing or program == "wget")


def _program(call: ast.Call) -> str | None:
    """curl or wget, if a subprocess runs it."""
    words = " ".join(_strings(call.args[0])) if call.args else ""
    program = network_program(f"{words} $")  # Its URL may be in a variable.
    return program if program in ("curl", "wget") else None


def _strings(node: ast.AST) -> list[str]:
    constants = (inner.value for inner in ast.walk(node) if isinstance(inner, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def _tests_a_file(test: ast.expr) -> bool:
    return isinstance(test, ast.Call) and bool(_FILE_TESTS.fullmatch(ast.unparse(test.func)))


def _leaves(branch: ast.If) -> bool:
    return any(isinstance(node, ast.Return | ast.Continue) for node in ast.walk(branch))


def _stops(handler: ast.ExceptHandler) -> bool:
    return any(
        isinstance(node, ast.Raise)
        or (isinstance(node, ast.Call) and ast.unparse(node.func) in _EXITS)
        for node in ast.walk(handler)
    )
