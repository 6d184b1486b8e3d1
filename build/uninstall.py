"""Removes projects of the base that ours replace, so that none of their files is left over."""

import shutil
import sys
from contextlib import suppress

import wheels

for file in wheels.files_of(sys.argv[1:]):
    file.unlink(missing_ok=True)
    shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)
    with suppress(OSError):
        for folder in file.parents:
            folder.rmdir()
