"""Runs the `main` function of one module of this package: __main__.py MODULE ARGUMENT..."""

import sys

if __name__ == "__main__":
    sys.path.append(__file__.rsplit("/", 2)[0])  # Last, so no file there hides a standard module.
    module = __import__(f"imgbuild_compiler.{sys.argv[1]}", fromlist=["main"])
    sys.exit(module.main(*sys.argv[2:]))
