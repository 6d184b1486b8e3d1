"""Parses other people's Python, from any thread."""

import ast
import threading
import warnings

# Threads can share neither the warning filters nor, in Python 3.11, the parser.
_one_at_a_time = threading.Lock()


def parse(source: str | bytes) -> ast.Module:
    with _one_at_a_time, warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
