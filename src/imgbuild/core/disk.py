"""Recognises a full disk, in an exception or in a program's output."""

import re

from imgbuild.core.errors import MissingResource

FULL_DISK_WORDS = "(?i:no space left on device|disk quota exceeded|out of diskspace)"
"""A pattern for ENOSPC and EDQUOT. The last words are git's own."""


class DiskFull(MissingResource):
    def __init__(self, owner: str = "", advice: str = "") -> None:
        """`owner` is what could not be written: a file, the store or an engine."""
        message = f"the disk of {owner} is full" if owner else "the disk is full"
        usual_advice = "Free disk space, for example with 'imgbuild gc', and run it again."
        super().__init__(message, advice or usual_advice)


def is_full(failure: str | OSError) -> bool:
    return bool(re.search(FULL_DISK_WORDS, str(failure)))
