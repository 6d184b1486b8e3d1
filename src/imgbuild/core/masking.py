"""Hides secrets in commands and messages before they are logged."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import cache

from imgbuild.core.display import redact

HIDDEN = "***"
_SECRET_NAME = r"[\w.-]*(?:token|secret|passw|credential|auth|header|(?:api|access)[_-]?key)[\w.-]*"
_SECRET_SETTING = re.compile(rf"(?i)(?<![\w.-])(?!--secret=)({_SECRET_NAME}=)[^,]*")
_VARIABLE = re.compile(r"(?s)^((?:--env=|--build-arg=)?[A-Z_][A-Z0-9_]*=).*")
_QUERY = re.compile(r"(https?://[^\s?]*\?)\S+")
_SHORTEST_SECRET = 8


def masked(text: str) -> str:
    """Remove passwords and queries from URLs, and the values of variables such as HF_TOKEN."""
    for value in secret_values():
        text = text.replace(value, HIDDEN)
    return _QUERY.sub(rf"\1{HIDDEN}", redact(text))


def secret_values() -> list[str]:
    """Return the values of this process's variables whose names say that they are secret."""
    values = (os.environ.get(name, "") for name in filter(_names_a_secret, os.environ))
    return [value for value in values if len(value) >= _SHORTEST_SECRET]


@cache
def _names_a_secret(variable: str) -> bool:
    return bool(re.fullmatch(_SECRET_NAME, variable, re.IGNORECASE))


def command_line(command: Sequence[object]) -> str:
    """Return a command for a log, without scripts and values of variables, which may be secret."""
    words = [*map(str, command)]
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        is_script = before in ("-c", "-ec", "--run") or word.startswith("--run=") or "\n" in word
        if is_script and not (words[0] == "git" and before == "-c"):
            shown.append("SCRIPT")
        else:
            hidden = _VARIABLE.sub(rf"\1{HIDDEN}", redact(word))
            shown.append(_SECRET_SETTING.sub(rf"\1{HIDDEN}", hidden))
    return shlex.join(shown)
