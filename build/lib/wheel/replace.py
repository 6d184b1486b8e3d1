"""Links files of wheels to a source's files of the same names: replace.py SITE SOURCE PATH..."""

import os
import sys
from pathlib import Path

import wheels

site, source, *paths = sys.argv[1:]
built = os.fsdecode(Path(f"/in/outputs/{source}/listing").read_bytes()).splitlines()
for path in map(Path, paths):
    matches = [name for name in built if Path(name).name == path.name]
    if len(matches) != 1:
        sys.exit(
            f"error: 'build.replaces' needs one {path.name} from {source}, which builds {matches}"
        )
    link = wheels.in_layer(wheels.site(site) / path)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(matches[0])
