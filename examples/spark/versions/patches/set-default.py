"""Gives one of vLLM's environment variables another default: set-default.py NAME VALUE."""

import sys
from pathlib import Path

import vllm.envs

name, value = sys.argv[1:]
if name not in vllm.envs.environment_variables:
    sys.exit(f"this vLLM has no variable {name}")

path = Path(vllm.envs.__file__)
line = f"\nos.environ.setdefault({name!r}, {value!r})\n"
if line not in path.read_text():
    path.write_text(path.read_text() + line)
