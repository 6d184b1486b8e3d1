from importlib import metadata
from pathlib import Path


def describe() -> dict[str, object]:
    gpu = __name__.rpartition(".")[2]
    folder = Path(__file__).with_name("jit_cache")
    return {
        "provider_id": gpu,
        "distribution": f"flashinfer-jit-cache-{gpu}",
        "version": metadata.version(f"flashinfer-jit-cache-{gpu}"),
        "jit_cache_dir": folder,
        "cuda_architectures": [gpu],
        "modules": [module.name for module in folder.iterdir()],
    }
