"""Lists the paths of the base's projects that ours replace, each ended by a null byte."""

import os
import sys

import wheels

gone = set(wheels.files_of(sys.argv[1:]))
gone |= {file.parent / "__pycache__" for file in gone}
folders = {folder for path in gone for folder in path.parents}
for folder in sorted(folders, reverse=True):  # Each before its parent.
    if not folder.is_symlink() and gone.issuperset(folder.iterdir()):
        gone.add(folder)
sys.stdout.buffer.writelines(os.fsencode(path) + b"\0" for path in sorted(gone))
