"""The API keys that a gate's server may want, and how they are kept out of all that is written."""

import json
import os
import re
from collections.abc import Iterable

from imgbuild.core.masking import HIDDEN
from imgbuild.engine.image import Image
from imgbuild.recipe.gate import Gate

_VARIABLE = "VLLM_API_KEY"
# A key that is written out in a command. The probe finds one that the shell computes.
_IN_COMMAND = re.compile(
    rf"""(?:--api[-_]key[=\s]+|\b{_VARIABLE}=)(?:'([^']+)'|"([^"$`]+)"|([^\s'"$`;&|<>()\\]+))"""
)
_SHORTEST_UNIQUE = 8  # A shorter key may also be part of an ordinary word.


def known_keys(gate: Gate, image: Image) -> list[str]:
    """Return the keys of the caller's environment, the gate and the image, in that order."""
    keys = [os.environ.get(_VARIABLE, ""), *keys_in(gate), image.env.get(_VARIABLE, "")]
    return list(dict.fromkeys(filter(None, map(str.strip, keys))))


def keys_in(gate: Gate) -> list[str]:
    commands = [str(gate.args.get("command", "")), gate.cluster.start if gate.cluster else ""]
    keys = ["".join(groups) for command in commands for groups in _IN_COMMAND.findall(command)]
    return list(filter(None, [*keys, gate.env.get(_VARIABLE)]))


def hide(text: str, keys: Iterable[str]) -> str:
    """Replace each key, also where Python or JSON has escaped it."""
    forms = {form for key in keys for form in (key, repr(key)[1:-1], json.dumps(key)[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        is_short = len(form) < _SHORTEST_UNIQUE
        pattern = rf"(?<!\w){re.escape(form)}(?!\w)" if is_short else re.escape(form)
        text = re.sub(pattern, HIDDEN, text)
    return text
