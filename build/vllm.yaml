# The builder for vLLM and its forks. `rust: true` adds its Rust front end.
extends: build/wheel
recognized_by: vllm/envs.py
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
rust:
  enabled: false
  locks: [rust/Cargo.lock]
  env:
    VLLM_REQUIRE_RUST_FRONTEND: 1
    VLLM_RS_BUILD_VERSION: 0 # Or the commit would be compiled in, and each bump would compile.
  outputs: [vllm/vllm-rs]
