# The newest vLLM with a patch to its Python, and the libraries of its published wheel.
extends: versions/debian

sources:
  vllm:
    patches: [patches/python-only.yaml]
    build: {reuse: true}

# The repositories are made from published files, so they have other commits than vLLM's own.
accept:
  wheel-commit: [vllm@579a2ed7]
  wheel-dependency: [vllm/cutlass, vllm/triton_kernels]
