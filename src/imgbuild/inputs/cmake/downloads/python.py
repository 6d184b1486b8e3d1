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
class _Context:
    """The context in which a statement runs."""

    is_caught: bool = False
    """Whether an exception there is caught, and the script goes on."""
    is_guarded: bool = False
    """Whether it runs only if some file is missing."""
    is_writing: bool = False
    """Whether a file has been opened for writing, and so is empty."""


def swallowed(content: str, file: str, folder: str, supplied: Supplied) -> list[Download]:
    """Return the downloads of a script whose failure is ignored, and that every build reaches.

    That means under no condition, or only under the condition that a file is missing.
    """
    try:
        module = python_source.parse(content)
    except (SyntaxError, ValueError, RecursionError):
        return []
    reader = _Reader(module)
    downloads = []
    for call, context in reader.fetches(module.body, _Context()):
        name = reader.destination(call)
        path = in_tree(folder, name) if name else None
        # Where the path is computed, its last part must at least be spelled out in the file.
        names = {posixpath.basename(text) for text in _strings(module) if "://" not in text}
        is_supplied = path in supplied if name else names & set(map(posixpath.basename, supplied))
        # A supplied file makes the download harmless, unless the failed attempt would empty it.
        if not (is_supplied and (context.is_guarded or not context.is_writing)):
            text = f"{ast.unparse(call.func)}() {IGNORED}"
            downloads.append(Download(f"{file}:{call.lineno}", text, path))
    return downloads


class _Reader:
    """Follows a module's statements, and the calls of its own functions."""

    def __init__(self, module: ast.Module) -> None:
        self.functions = {n.name: n for n in ast.walk(module) if isinstance(n, ast.FunctionDef)}
        self.followed: set[tuple[str, _Context]] = set()
        self.constants = {
            ast.unparse(node.targets[0]): node.value
            for node in module.body
            if isinstance(node, ast.Assign)
        }

    def destination(self, call: ast.Call) -> str | None:
        """Return the file that a call of `urlretrieve` writes, if it is a constant."""
        arguments = [*call.args[1:2], *(k.value for k in call.keywords if k.arg == "filename")]
        if not (arguments and ast.unparse(call.func).endswith("urlretrieve")):
            return None
        node = self.constants.get(ast.unparse(arguments[0]), arguments[0])
        return str(node.value) if isinstance(node, ast.Constant) else None

    def fetches(
        self, body: Sequence[ast.stmt], context: _Context
    ) -> Iterator[tuple[ast.Call, _Context]]:
        """Yield each download among some statements whose failure is ignored, with its context."""
        for node in body:
            match node:
                case ast.If(test=test) if "__name__" in ast.unparse(test):
                    yield from self.fetches(node.body, context)
                case ast.If(test=ast.UnaryOp(op=ast.Not(), operand=test)) if _tests_a_file(test):
                    yield from self.fetches(node.body, replace(context, is_guarded=True))
                case ast.If(test=test) if _tests_a_file(test):
                    yield from self.fetches(node.orelse, replace(context, is_guarded=True))
                    context = replace(context, is_guarded=context.is_guarded or _may_leave(node))
                case ast.If() if _may_leave(node):
                    # Whether the rest runs depends on a condition that is not known.
                    return
                case ast.Try():
                    is_caught = context.is_caught or not all(map(_stops, node.handlers))
                    yield from self.fetches(node.body, replace(context, is_caught=is_caught))
                    yield from self.fetches([*node.orelse, *node.finalbody], context)
                case ast.With():
                    yield from self._with(node, context)
                case ast.For():
                    yield from self.fetches(node.body, context)
                case ast.ClassDef():
                    for method in node.body:
                        if (
                            isinstance(method, ast.FunctionDef)
                            and method.name in _CALLED_BY_SETUPTOOLS
                        ):
                            yield from self.fetches(method.body, context)
                case ast.Expr() | ast.Assign() | ast.AnnAssign() | ast.Return():
                    yield from self._calls(node, context)

    def _with(self, node: ast.With, context: _Context) -> Iterator[tuple[ast.Call, _Context]]:
        for item in node.items:
            yield from self._calls(item, context)
            text = ast.unparse(item.context_expr)
            context = replace(
                context,
                is_caught=context.is_caught or "suppress(" in text,
                is_writing=context.is_writing or bool(re.search(r"open\(.*'wb?'", text)),
            )
        yield from self.fetches(node.body, context)

    def _calls(self, node: ast.AST, context: _Context) -> Iterator[tuple[ast.Call, _Context]]:
        for call in (inner for inner in ast.walk(node) if isinstance(inner, ast.Call)):
            name = ast.unparse(call.func)
            function = name.removeprefix("self.")
            if function in self.functions:
                if (function, context) not in self.followed:
                    self.followed.add((function, context))
                    yield from self.fetches(self.functions[function].body, context)
            elif _FETCHES.fullmatch(name) and context.is_caught:
                yield call, context
            elif _RUNS.fullmatch(name) and (program := _program(call)):
                is_unchecked = _IGNORES_STATUS.fullmatch(name) and isinstance(node, ast.Expr)
                if context.is_caught or (is_unchecked and "check=True" not in ast.unparse(call)):
                    yield call, replace(context, is_writing=context.is_writing or program == "wget")


def _program(call: ast.Call) -> str | None:
    """Return "curl" or "wget" if a subprocess call runs it, and otherwise None."""
    words = " ".join(_strings(call.args[0])) if call.args else ""
    program = network_program(f"{words} $")  # Its URL may be in a variable.
    return program if program in ("curl", "wget") else None


def _strings(node: ast.AST) -> list[str]:
    constants = (inner.value for inner in ast.walk(node) if isinstance(inner, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def _tests_a_file(test: ast.expr) -> bool:
    return isinstance(test, ast.Call) and bool(_FILE_TESTS.fullmatch(ast.unparse(test.func)))


def _may_leave(branch: ast.If) -> bool:
    """Return whether an `if` holds a `return` or `continue`."""
    return any(isinstance(node, ast.Return | ast.Continue) for node in ast.walk(branch))


def _stops(handler: ast.ExceptHandler) -> bool:
    """Return whether an exception handler raises or exits."""
    return any(
        isinstance(node, ast.Raise)
        or (isinstance(node, ast.Call) and ast.unparse(node.func) in _EXITS)
        for node in ast.walk(handler)
    )
