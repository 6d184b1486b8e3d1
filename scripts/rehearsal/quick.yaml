# The rehearsal without its slowest kernel variants.
extends: versions/rehearsal

sources:
  vllm:
    patches: [patches/fewer-kernels.yaml]
