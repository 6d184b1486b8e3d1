from pathlib import Path

__version__ = "0.6.17"


def get_jit_cache_dir() -> Path:
    return Path(__file__).with_name("jit_cache")
