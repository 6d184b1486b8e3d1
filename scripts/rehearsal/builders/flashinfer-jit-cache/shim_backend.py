"""Requires the provider package of each GPU, at FlashInfer's version."""

import os
from pathlib import Path

from setuptools import build_meta

version = Path("../version.txt").read_text().strip()
archs = os.environ["FLASHINFER_JIT_CACHE_PROVIDER_ARCHS"].replace(".", "").split()
lines = (f"flashinfer-jit-cache-sm{arch}=={version}\n" for arch in archs)
Path("flashinfer_jit_cache/_provider_requirements.txt").write_text("".join(lines))
Path("flashinfer_jit_cache/_version.txt").write_text(version)

build_wheel = build_meta.build_wheel
prepare_metadata_for_build_wheel = build_meta.prepare_metadata_for_build_wheel
