"""The `sitecustomize` of every Python that a patch script starts on this machine.

It takes away this machine's packages, and puts the tree in their place. A script that looks for its
package then finds the copy to patch, or nothing.
"""

import json
import os
import site
import sys
import sysconfig
from typing import Any


def _is_installed(path: str) -> bool:
    return "/site-packages/" in f"{path}/" or "/dist-packages/" in f"{path}/"


def _isolate(roots: list[str]) -> None:
    """Make `roots` the only places, besides the standard library, that Python imports from."""
    # The standard library ends where the first folder of packages starts.
    count = next((n for n, path in enumerate(sys.path) if _is_installed(path)), len(sys.path))
    sys.path[count:] = roots

    # A .pth file may have imported a package already, or added the finder of an editable one.
    sys.meta_path[:] = [f for f in sys.meta_path if f.__module__.startswith("_frozen_importlib")]
    for name, module in list(sys.modules.items()):
        places = [getattr(module, "__file__", None) or "", *getattr(module, "__path__", ())]
        if any(map(_is_installed, places)):
            del sys.modules[name]

    # A script may also ask where site-packages is.
    real_get_paths = sysconfig.get_paths

    def get_paths(*arguments: Any, **options: Any) -> dict[str, str]:
        return {**real_get_paths(*arguments, **options), "purelib": roots[0], "platlib": roots[0]}

    vars(sysconfig)["get_paths"] = get_paths
    vars(site)["getsitepackages"] = lambda *_: list(roots)


if __name__ == "sitecustomize":
    _isolate(json.loads(os.environ["IMGBUILD_IMPORT_FROM"]))
