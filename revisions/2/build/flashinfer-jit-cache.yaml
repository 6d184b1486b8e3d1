# The builder for FlashInfer's kernels, compiled ahead of time. Give it `from: flashinfer`, and
# `needs: [flashinfer]`, since its build imports that package's requirements.
extends: build/wheel
subdir: flashinfer-jit-cache
version_env: []
env:
  FLASHINFER_CUDA_ARCH_LIST: "{cuda_arch}"
  FLASHINFER_NVCC_THREADS: 1
outputs: [flashinfer_jit_cache/*.so]
