# Takes the place of serve.yaml for the second build, which must be refused.
extends: versions/cpu

sources:
  vllm:
    patches: [patches/wrong-attention-scale.yaml]
