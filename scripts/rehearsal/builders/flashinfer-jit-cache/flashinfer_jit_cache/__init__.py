"""Tells FlashInfer of the installed provider packages."""

from importlib import metadata
from types import SimpleNamespace

__version__ = metadata.version("flashinfer-jit-cache")


def get_jit_cache_providers() -> list[SimpleNamespace]:
    points = metadata.entry_points(group="flashinfer.jit_cache.providers")
    return [SimpleNamespace(**point.load()()) for point in points]
