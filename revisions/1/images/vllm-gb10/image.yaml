# vLLM with the b12x kernels and LMCache, built from source for the DGX Spark (GB10).
# A release adds `name`, `as_of`, and each source's `url` and `commit`.
platform: linux/arm64
cuda_arch: 12.1a

# A devel image for running too, since the JIT compilers need nvcc and gcc.
base: nvidia/cuda:13.2.0-devel-ubuntu24.04@sha256:a5b6256e470196fc1d5f8f62139d57d3662867746dfe1cb352d7652024047020

jobs:
  max: 16
  memory: 8GiB
  runtime: 2 # Twelve JIT jobs beside loaded weights were killed for memory.

apt:
  # It serves arm64 under this path, and not under ubuntu-ports.
  snapshot: https://snapshot.ubuntu.com/ubuntu/{timestamp}/
  build: [build-essential, ccache, git, patch, pkg-config, python3-dev, python3-venv, libibverbs-dev, libnuma-dev]
  # b12x compiles C against libibverbs on first use.
  run: [python3, python3-dev, g++, libibverbs1, libibverbs-dev, rdma-core, libnuma1, libxcb1]

python:
  version: "3.12"
  glibc: "2.39"
  packages:
    - torch==2.13.0
    - instanttensor==0.1.9 # The weight loader. It has no wheel for aarch64.
  exclude:
    - flashinfer-cubin # On an index of its own. FlashInfer does without it.
  prefer:
    - nvidia-cutlass-dsl-libs-cu13 # The CuTe DSL's library wheels write some of the same paths.
    - torch-c-dlpack-ext # It and FlashInfer both ship a stray build_backend.py.

toolchain:
  env:
    CUDA_HOME: /usr/local/cuda # The Python packages bring a second nvcc.
  headers: &headers [nvrtc.h, cusparse.h]
  libraries: &libraries [nvrtc]

sources:
  vllm:
    patches:
      - patches/keep-sm121-target.yaml
      - {file: patches/topk-fallback.yaml, optional: true}
      - {file: patches/no-fused-norm-over-ipc.yaml, optional: true}
    cmake:
      files: [CMakeLists.txt, cmake/external_projects/*.cmake]
      variables: {VLLM_TARGET_DEVICE: cuda}
    deps:
      cutlass: {env: VLLM_CUTLASS_SRC_DIR}
      deepgemm: {env: DEEPGEMM_SRC_DIR}
      flashkda: {env: FLASH_KDA_SRC_DIR}
      flashmla: {env: FLASH_MLA_SRC_DIR}
      fmha_sm100: {env: FMHA_SM100_SRC_DIR}
      qutlass: {env: QUTLASS_SRC_DIR}
      tml_fa4: {env: TML_FA4_SRC_DIR}
      triton_kernels: {env: TRITON_KERNELS_SRC_DIR, subdir: python/triton_kernels/triton_kernels}
      # Handed over through CMAKE_ARGS. VLLM_FLASH_ATTN_SRC_DIR is a mode for developers, which
      # installs a symlink and skips an import rewrite.
      vllm-flash-attn:
        skip_submodules: [csrc/composable_kernel, third_party/aiter] # For ROCm.
    build:
      with: vllm
      # There is no vllm._C, and FlashMLA builds no library for this GPU.
      outputs:
        - vllm/_C_stable_libtorch.*so
        - vllm/_moe_C_stable_libtorch.*so
        - vllm/_flashkda_C.*so
        - vllm/_qutlass_C.*so
        - vllm/cumem_allocator.*so
        - vllm/spinloop.*so
        - vllm/fs_io_C.*so
        - vllm/vllm_flash_attn/_vllm_fa2_C.*so
        - vllm/vllm_flash_attn/_vllm_fa3_C.*so
        - vllm/third_party/deep_gemm/_C.*so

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

env:
  CUDA_HOME: /usr/local/cuda
  TORCHINDUCTOR_CACHE_DIR: /root/.cache/torchinductor
entrypoint: []
cmd: [bash]

jit:
  caches: [~/.cache/flashinfer, ~/.cache/torchinductor, ~/.cache/vllm]
  inputs: [flashinfer-python, nvidia-cutlass-dsl, tilelang, triton, b12x, vllm/deepgemm]

# A gate that needs LMCache or b12x begins with that name, so it is easily removed with the source.
gates:
  arch:
    args:
      contains:
        - vllm/_C_stable_libtorch.*so
        - vllm/_moe_C_stable_libtorch.*so
        - vllm/_flashkda_C.*so
        - vllm/_qutlass_C.*so
      excused: &excused
        _vllm_fa3_C.*so: FlashAttention 3 is for Hopper, and vLLM does not choose it on this GPU.
  lmcache-arch:
    probe: arch
    args: {contains: [lmcache/cuda_ops.*so], excused: *excused}
  torch:
    probe: torch_flavour
    args: {cuda: 13}
  imports:
    args:
      modules: [vllm, "vllm.utils.import_utils:import_triton_kernels()", triton_kernels.topk]
  lmcache-imports:
    probe: imports
    args: {modules: [lmcache, lmcache.cuda_ops]}
  b12x-imports:
    probe: imports
    args: {modules: [b12x]}
  jit:
    args: {headers: *headers, libraries: *libraries}

  driver-imports:
    probe: imports
    gpu: true
    args:
      modules:
        - vllm._C_stable_libtorch
        - vllm._moe_C_stable_libtorch
        - vllm._flashkda_C
        - vllm._qutlass_C
        - vllm.cumem_allocator
        - vllm.spinloop
        - vllm.fs_io_C
        - vllm.third_party.deep_gemm._C
        - vllm.vllm_flash_attn
        - vllm.v1.worker.gpu_worker
  units: {gpu: true}
  kernels:
    probe: vllm_kernels
    gpu: true
    args: {kernels: [rms_norm, silu_and_mul, moe_sum, fp4_mm]}
  triton: {probe: triton_kernel, gpu: true}
  ptx: {probe: units, gpu: true, args: {ptx: true}}
