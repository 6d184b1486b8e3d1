# The same, with a patch to one kernel.
extends: versions/reuse

sources:
  vllm:
    patches: [patches/one-kernel.yaml]
