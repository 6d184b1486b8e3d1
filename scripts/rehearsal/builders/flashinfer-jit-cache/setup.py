"""Has FlashInfer's own ahead-of-time compiler build two of its modules instead of all."""

import importlib
import sys
from pathlib import Path
from typing import Any

import setuptools

if "bdist_wheel" in sys.argv:
    aot: Any = importlib.import_module("flashinfer.aot")
    aot.gen_all_modules = lambda *_: [aot.gen_norm_module(), aot.gen_page_module()]
    top = Path.cwd().parent
    cache = Path.cwd() / "flashinfer_jit_cache/jit_cache"
    aot.compile_and_package_modules(
        cache, top / "build/aot", top, verbose=True, skip_prebuilt=False
    )

setuptools.setup()
