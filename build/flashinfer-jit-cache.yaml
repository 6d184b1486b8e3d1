# The builder for FlashInfer's kernels, compiled ahead of time. Give it `from: flashinfer`, and
# `needs: [flashinfer]`, since its build imports that package's requirements.
extends: build/wheel
subdir: flashinfer-jit-cache
# From 0.7 that folder's package only finds the kernels, which are in a package for each GPU.
extra_projects: [flashinfer-jit-cache-provider]
requirements: [] # Its build writes a list, which names only that package.
version_env: []
env:
  FLASHINFER_CUDA_ARCH_LIST: "{cuda_arch}"
  FLASHINFER_JIT_CACHE_PROVIDER_ARCH: "{cuda_arch}"
  FLASHINFER_JIT_CACHE_PROVIDER_ARCHS: "{cuda_arch}"
  FLASHINFER_JIT_CACHE_WHEEL_KIND: shim
  FLASHINFER_NVCC_THREADS: 1
outputs: [flashinfer_jit_cache/*.so]
excused:
  symbols:
    TVMFFI*: apache-tvm-ffi loads its own library for all, before it loads a module.
