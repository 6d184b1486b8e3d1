"""Lays the files in this folder over an installed package, as a layer: overlay.py FOLDER."""

import shutil
import sys

import bytecode
import wheels

layer = wheels.in_layer(wheels.site(sys.argv[1]))
shutil.copytree(".", layer, symlinks=True)
bytecode.compile_files(layer.rglob("*.py"), str(wheels.OUT))
