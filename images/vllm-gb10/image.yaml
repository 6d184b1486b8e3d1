# vLLM with the b12x kernels and LMCache, built from source for clusters of DGX Sparks (GB10).
# A release adds `name`, `as_of`, and each source's `url` and `commit`.
extends: images/vllm
base: nvidia/cuda:13.2.0-devel-ubuntu24.04@sha256:a5b6256e470196fc1d5f8f62139d57d3662867746dfe1cb352d7652024047020
toolchain: {cuda: null} # The base has one.

apt:
  # b12x compiles C against libibverbs on first use.
  run: [{keep: all}, libibverbs-dev]

python:
  packages: [instanttensor] # The weight loader.

sources:
  vllm:
    patches:
      - patches/no-fused-norm-over-ipc.yaml

  lmcache:
    build:
      with: wheel
      version_env: [SETUPTOOLS_SCM_PRETEND_VERSION_FOR_LMCACHE]
      env: {BUILD_WITH_CUDA: 1, LMCACHE_CUDA_MAJOR: 13, ENABLE_CXX11_ABI: 1}
      requirements: [requirements/common.txt, requirements/cuda13_core.txt]
      # From 0.5.5, setup.py generates gRPC modules under _proto_gen.
      not_native: [/lmcache/**, "!__init__.py", "!*.proto", "!**/_proto_gen/*", /.*, /*.md,
                   /asset/, /benchmarks/, /docker/, /docs/, /examples/, /operator/, /tests/]
      outputs: [lmcache/cuda_ops.*so]

  b12x:
    build:
      with: wheel
      not_native: [/b12x/**, "!__init__.py", /.*, /benchmarks/, /docs/, /tests/]

jit:
  inputs: [{keep: all}, b12x]

gates:
  lmcache-arch:
    source: lmcache
    probe: arch
    args:
      contains: [lmcache/cuda_ops.*so]
      excused:
        _vllm_fa3_C.*so: FlashAttention 3 is for Hopper, and vLLM does not choose it on this GPU.
  lmcache-imports:
    source: lmcache
    probe: imports
    args: {modules: [lmcache, lmcache.cuda_ops]}
  b12x-imports:
    source: b12x
    probe: imports
    args: {modules: [b12x]}
