"""The literal values in a setup.py. It is parsed, and never run."""

import ast
import sys
from collections import Counter

from imgbuild.core import python_source

# The image's Python may be older or newer than the one that runs imgbuild.
_IN_SOME_VERSIONS = {"cgi", "crypt", "distutils", "imp", "lib2to3", "pipes", "compression"}


class SetupPy:
    """The arguments of a setup.py's call of `setup()`, as far as they are literal."""

    def __init__(self, content: bytes | None) -> None:
        try:
            self._module = python_source.parse(content or b"")
        except (SyntaxError, ValueError, RecursionError):
            self._module = ast.Module([], [])
        self._nodes = list(ast.walk(self._module))
        calls = [n for n in self._nodes if isinstance(n, ast.Call) and _is_setup(n.func)]
        keywords = calls[0].keywords if len(calls) == 1 else []
        self._arguments = {keyword.arg: keyword.value for keyword in keywords}
        self._may_hide_arguments = content is not None and (
            len(calls) != 1 or None in self._arguments
        )
        """Whether `setup()` may get arguments that cannot be seen."""

    def gives(self, keyword: str) -> bool:
        """Return whether `setup()` is called with this argument."""
        return keyword in self._arguments

    def may_give(self, keyword: str) -> bool:
        """Return whether `setup()` has this argument, or `**` or another call could hide it."""
        return self._may_hide_arguments or self.gives(keyword)

    def string(self, keyword: str) -> tuple[str, int] | None:
        """Return a string argument and its line, or None if it is absent or computed."""
        return self._string(self._arguments.get(keyword))

    def strings(self, keyword: str) -> list[tuple[str, int]] | None:
        """Return the strings of an argument with their lines, or None if absent or computed."""
        return self._strings(self._arguments.get(keyword))

    def table(self, keyword: str) -> dict[str, list[tuple[str, int]] | None] | None:
        """Return an argument that is a dict of lists, in which a computed list is None."""
        node = self._value(self._arguments.get(keyword))
        if not isinstance(node, ast.Dict):
            return None
        keys = [key[0] for key in map(self._string, node.keys) if key]
        if len(keys) < len(node.keys):
            return None
        return dict(zip(keys, map(self._strings, node.values), strict=True))

    def imports(self) -> dict[str, int]:
        """Return the line of each top-level import that is not from the standard library."""
        modules: dict[str, int] = {}
        for node in self._module.body:
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0]: node.lineno for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module:
                modules[node.module.partition(".")[0]] = node.lineno
        standard = sys.stdlib_module_names | _IN_SOME_VERSIONS
        return {module: line for module, line in modules.items() if module not in standard}

    def runs(self, program: str) -> int | None:
        """Return the line of a command such as `["cmake", "--build", ...]`, or None."""
        firsts = (n.elts[0] for n in self._nodes if isinstance(n, ast.List) and n.elts[1:])
        lines = (n.lineno for n in firsts if isinstance(n, ast.Constant) and n.value == program)
        return min(lines, default=None)

    def _string(self, node: ast.expr | None) -> tuple[str, int] | None:
        node = self._value(node)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return node.value, node.lineno
        return None

    def _strings(self, node: ast.expr | None) -> list[tuple[str, int]] | None:
        node = self._value(node)
        items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
        strings = [string for string in map(self._string, items) if string]
        return strings if len(strings) == len(items) else None

    def _value(self, node: ast.expr | None) -> ast.expr | None:
        """Return a node, or for a variable its value if it is assigned once and never modified."""
        if not isinstance(node, ast.Name):
            return node
        uses = Counter(
            type(n.ctx) for n in self._nodes if isinstance(n, ast.Name) and n.id == node.id
        )
        if uses[ast.Store] != 1 or self._runs_other_code():
            return None
        for statement in self._module.body:
            match statement:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                ) if name == node.id:
                    # A list or dict that is used anywhere else may be modified there.
                    return value if isinstance(value, ast.Constant) or uses[ast.Load] == 1 else None
        return None

    def _runs_other_code(self) -> bool:
        """Return whether the file uses `exec`, which may set any variable.

        `VERSION = ""` followed by `exec(version_file)` is common.
        """
        return any(isinstance(node, ast.Name) and node.id == "exec" for node in self._nodes)


def _is_setup(function: ast.expr) -> bool:
    match function:
        case ast.Name(id="setup") | ast.Attribute(attr="setup"):
            return True
    return False
