"""vLLM has registered the given attention backends and model architectures."""

from vllm import ModelRegistry
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from gates.lib.probe import Image, fail_on


def check(image: Image, backends: list[str] = [], models: list[str] = []) -> str:
    known_models = ModelRegistry.get_supported_archs()
    known_backends = AttentionBackendEnum.__members__
    problems = [f"no attention backend {name}" for name in backends if name not in known_backends]
    fail_on(problems + [f"no model {name}" for name in models if name not in known_models])
    return ", ".join(backends + models)
