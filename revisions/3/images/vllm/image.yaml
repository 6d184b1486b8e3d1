# Upstream vLLM, from 0.28 on, built from source. A release adds `name`, `as_of` and a `ref`.
# The tree decides the rest: torch, the other packages, its dependencies and its libraries.
#
# This is for the DGX Spark (GB10). For an RTX PRO 6000, set linux/amd64 and "12.0".
platform: linux/arm64
cuda_arch: 12.1a

# A devel image for running too, since the JIT compilers need nvcc and gcc.
base: nvidia/cuda:13.2.0-devel-ubuntu24.04

jobs:
  max: 16
  memory: 8GiB
  runtime: 2 # Twelve JIT jobs beside loaded weights were killed for memory.

apt:
  # It serves arm64 under this path, and not under ubuntu-ports.
  snapshot: https://snapshot.ubuntu.com/ubuntu/{timestamp}/
  # From vLLM 0.30, DeepGEMM includes libdw's headers.
  build: [build-essential, ccache, git, patch, pkg-config, python3-dev, python3-venv, libdw-dev, libibverbs-dev, libnuma-dev]
  # Not rdma-core, which holds daemons and brings udev and systemd.
  run: [python3, python3-dev, g++, libibverbs1, ibverbs-providers, libnuma1, libxcb1]

python:
  version: "3.12"
  glibc: "2.39"
  # vLLM's own image replaces both. torch requires a cuBLAS that can give wrong matrix products
  # on Blackwell; NVIDIA corrected that in 13.8.2.
  upgrades:
    nvidia-cublas:
      at_least: 13.8.2.12
      named_in: {source: vllm, file: docker/versions.json, key: variable.CUBLAS_VERSION.default}
    nvidia-nccl-cu13:
      named_in: {source: vllm, file: docker/versions.json, key: variable.NCCL_VERSION.default}
  exclude:
    - flashinfer-cubin # On an index of its own. FlashInfer does without it.
  prefer:
    - nvidia-cutlass-dsl-libs-cu13 # The CuTe DSL's library wheels write some of the same paths.
    - torch-c-dlpack-ext # It and FlashInfer both ship a stray build_backend.py.

toolchain:
  retarget: true # FlashAttention 2 and some of vLLM's own kernels would be PTX only.
  env:
    CUDA_HOME: /usr/local/cuda # The Python packages bring a second nvcc.
  headers: &headers [nvrtc.h, cusparse.h]
  libraries: &libraries [nvrtc]

sources:
  vllm:
    url: https://github.com/vllm-project/vllm
    patches:
      # Only a patch that saves time is optional. The fixes have their tests in ../lib/faults.yaml.
      - ../vllm-gb10/patches/keep-sm121-target.yaml
      - {file: patches/fa3-only-on-hopper.yaml, optional: true}
      # One patch in three forms: vLLM 0.32 moved the files, and 0.36 rewrote the CMake.
      # Each applies only where the sm80 kernels trap on later GPUs.
      - file: patches/drop-c2x-after-ada.yaml
        optional: true
        only_when: &c2x_rewritten {file: CMakeLists.txt, contains: optional_cuda_sources(scaled_mm_c2x}
      - file: patches/drop-c2x-after-ada-until-0-35.yaml
        optional: true
        obsolete_when: *c2x_rewritten
        only_when:
          file: csrc/cutlass_extensions/common.hpp
          contains: &sm80_guard "__CUDA_ARCH__ >= 800 && __CUDA_ARCH__ < 890"
          may_be_missing: true
      - file: patches/drop-c2x-after-ada-until-0-31.yaml
        optional: true
        only_when:
          file: csrc/libtorch_stable/cutlass_extensions/common.hpp
          contains: *sm80_guard
          may_be_missing: true
      - file: ../vllm-gb10/patches/topk-fallback.yaml
        obsolete_when: {file: vllm/model_executor/layers/indexer_topk.py, contains: persistent}
      - ../vllm-gb10/patches/indexer-topk-fallback.yaml
    cmake:
      files: [CMakeLists.txt, cmake/external_projects/*.cmake]
      variables: {VLLM_TARGET_DEVICE: cuda}
    # One that is not named here is pinned too, and handed over through CMAKE_ARGS.
    deps:
      cutlass: {optional: true, env: VLLM_CUTLASS_SRC_DIR}
      deepgemm: {optional: true, env: DEEPGEMM_SRC_DIR}
      flashkda: {optional: true, env: FLASH_KDA_SRC_DIR}
      flashmla: {optional: true, env: FLASH_MLA_SRC_DIR}
      fmha_sm100: {optional: true, env: FMHA_SM100_SRC_DIR}
      qutlass: {optional: true, env: QUTLASS_SRC_DIR}
      tml_fa4: {optional: true, env: TML_FA4_SRC_DIR}
      triton_kernels: {optional: true, env: TRITON_KERNELS_SRC_DIR, subdir: python/triton_kernels/triton_kernels}
      # Not VLLM_FLASH_ATTN_SRC_DIR, a mode for developers, which installs a symlink and skips an
      # import rewrite.
      vllm-flash-attn:
        optional: true
        skip_submodules: [csrc/composable_kernel, third_party/aiter] # For ROCm.
    build:
      with: vllm
      version: "{tag}+g{commit}"
      expect_extensions: true
      # setup.py calls these optional, so a build that left one out would succeed.
      # FlashMLA and DeepSelect build no library for these GPUs.
      outputs:
        - {path: vllm/*flashkda*.so, dep: flashkda}
        - {path: vllm/*qutlass*.so, dep: qutlass}
        - {path: vllm/*deep_gemm/*.so, dep: deepgemm}

env:
  CUDA_HOME: /usr/local/cuda
  TORCHINDUCTOR_CACHE_DIR: /root/.cache/torchinductor
  CUDA_CACHE_MAXSIZE: 4294967296 # The driver's limit, for the code that it compiles from PTX.
entrypoint: []
cmd: [bash]

jit:
  caches: [~/.cache/b12x, ~/.cache/flashinfer, ~/.cache/torchinductor, ~/.cache/vllm, ~/.humming,
           ~/.triton, ~/.tilelang, ~/.nv]
  inputs: [apache-tvm-ffi, flashinfer-python, humming-kernels, nvidia-cutlass-dsl, tilelang, triton,
           vllm/deepgemm]

gates:
  arch:
    args:
      contains: [vllm/_*_C*.so, vllm/_C*.so]
      excused: # For a fork that builds it in spite of the patch.
        _vllm_fa3_C.*so: FlashAttention 3 is for Hopper, and vLLM does not choose it on this GPU.
  torch:
    probe: torch_flavour
    args: {cuda: 13, from_wheels: [libcublas]} # The base has a cuBLAS too, with that fault.
  imports:
    args:
      modules: [vllm, "vllm.utils.import_utils:import_triton_kernels()", triton_kernels.topk]
  jit:
    args: {headers: *headers, libraries: *libraries}

  driver-imports:
    probe: imports
    gpu: true
    args:
      modules: [vllm, vllm.vllm_flash_attn, vllm.v1.worker.gpu_worker]
      extensions: [vllm]
  units: {gpu: true}
  kernels:
    probe: vllm_kernels
    gpu: true
    args: {kernels: [rms_norm, silu_and_mul, moe_sum, fp4_mm]}
  matmul: {gpu: true}
  triton: {probe: triton_kernel, gpu: true}
  # For units that could not be retargeted, and those of a named wheel. Driver 580 refuses PTX from
  # a toolkit newer than 13.0.
  ptx: {gpu: true}
