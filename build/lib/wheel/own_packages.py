"""Gives one build its own Python packages: own_packages.py [NAME]...

The named packages of the shared toolchain are removed, and those under /in/wheels are installed.
"""

import sys
from pathlib import Path

import wheels

if __name__ == "__main__":
    wheels.uninstall(sys.argv[1:])
    wheels.install(sorted(Path("/in/wheels").glob("*/*.whl")))
