# The builder for vLLM and its forks. The optional Rust front end is left out.
extends: build/wheel
packages: [vllm]
requirements: [requirements/cuda.txt]
# With setuptools-scm's own variable, vLLM would append its CUDA version.
version_env: [VLLM_VERSION_OVERRIDE]
env:
  VLLM_TARGET_DEVICE: cuda
  CMAKE_BUILD_TYPE: Release
  NVCC_THREADS: 1
not_native:
  - /vllm/**
  - "!/vllm/__init__.py"
  - "!/vllm/envs.py"
  - /requirements/**
  - "!/requirements/*.txt"
  - /tools/**
  - "!/tools/build_*"
  - /.*
  - /*.md
  - /benchmarks/
  - /docker/
  - /docs/
  - /examples/
  - /mkdocs.yaml
  - /rust/
  - /scripts/
  - /tests/
