"""Prints the paths of some installed projects, each ended by a null byte: replaced.py NAME...

They are the base's projects that the release replaces. A folder that would be empty is listed too.
"""

import os
import sys

import wheels

removed = set(wheels.files_of(sys.argv[1:]))
removed |= {file.parent / "__pycache__" for file in removed}
folders = {folder for path in removed for folder in path.parents}
for folder in sorted(folders, reverse=True):  # Each before its parent.
    if not folder.is_symlink() and removed.issuperset(folder.iterdir()):
        removed.add(folder)
sys.stdout.buffer.writelines(os.fsencode(path) + b"\0" for path in sorted(removed))
