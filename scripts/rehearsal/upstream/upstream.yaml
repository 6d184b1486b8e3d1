# The newest vLLM, compiled without its slowest kernel variants.
extends: versions/debian

sources:
  vllm:
    patches: [patches/fewer-kernels.yaml]

accept:
  import: [vllm.third_party.deep_gemm] # Its stand-in has the real Python, and an empty library.
