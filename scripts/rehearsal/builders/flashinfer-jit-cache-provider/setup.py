"""Has FlashInfer's own ahead-of-time compiler build two of its modules instead of all."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import setuptools

top = Path.cwd().parent
gpu = "sm" + os.environ["FLASHINFER_JIT_CACHE_PROVIDER_ARCH"].replace(".", "")
package = f"flashinfer_jit_cache.providers.{gpu}"

if "bdist_wheel" in sys.argv:
    aot: Any = importlib.import_module("flashinfer.aot")
    aot.gen_all_modules = lambda *_: [aot.gen_norm_module(), aot.gen_page_module()]
    cache = Path.cwd() / "provider/jit_cache"
    aot.compile_and_package_modules(
        cache, top / "build/aot", top, verbose=True, skip_prebuilt=False
    )

setuptools.setup(
    name=f"flashinfer-jit-cache-{gpu}",
    version=(top / "version.txt").read_text().strip(),
    packages=[package],
    package_dir={package: "provider"},
    package_data={package: ["jit_cache/*/*.so"]},
    entry_points={"flashinfer.jit_cache.providers": [f"{gpu}={package}:describe"]},
)
