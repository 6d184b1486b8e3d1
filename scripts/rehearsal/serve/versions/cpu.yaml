# vLLM's CPU back end. scripts/rehearse writes pins.yaml, which holds the local repositories.
extends: versions/pins
name: localhost/rehearsal
platform: linux/amd64
base: localhost/imgbuild-debian:13 # vLLM needs gcc 12.3 or later.
as_of: 2026-09-07

jobs:
  memory: 4GiB

apt:
  build: [g++, ccache, git, libnuma-dev, python3-dev]
  run: [python3, python3-venv, libnuma1, libgomp1]

python:
  version: "3.13"
  glibc: "2.41"
  overrides:
    - torch==2.13.0 # vLLM asks for 2.13.0+cpu, which is not on PyPI.
    - torchvision==0.28.0 # The one for that torch.
  exclude: [intel-openmp, torchaudio, torchcodec, triton]

sources:
  vllm:
    patches:
      - patches/avx2-only.yaml
      - patches/dense-models-only.yaml
      - patches/one-head-size.yaml
      - patches/onednn-from-debian.yaml
      - patches/torch-without-cuda.yaml
    cmake:
      files: [CMakeLists.txt, cmake/cpu_extension.cmake]
      variables: {VLLM_TARGET_DEVICE: cpu, ASIMD_FOUND: "OFF"}
    deps:
      onednn:
        patches: [patches/onednn-matmul-only.yaml]
    build:
      with: vllm
      version: 0.28.0+cpu # vLLM chooses its platform by this suffix.
      requirements: [requirements/cpu.txt]
      env:
        VLLM_TARGET_DEVICE: cpu
        # oneDNN's portable C++, without the 244 files of its x86 code generators.
        CMAKE_ARGS: -DDNNL_TARGET_ARCH=ARCH_GENERIC
      outputs: [vllm/_C_AVX2.*so, vllm/spinloop.*so, vllm/fs_io_C.*so]

gates:
  serving:
    timeout: 20m
    mounts: {/model: model}
    env:
      OMP_WAIT_POLICY: passive # Threads that spin are very slow on a busy machine.
      VLLM_HOST_IP: 127.0.0.1 # The gate has no network.
      VLLM_ENABLE_V1_MULTIPROCESSING: 0 # One process is enough for this model.
    args:
      command: >-
        exec vllm serve /model --served-model-name SmolLM2-135M-Instruct
        --dtype float32 --enforce-eager --max-model-len 512 --kv-cache-memory-bytes 256M
      ready_within: 900
      max_tokens: 32
      answers:
        What is the capital of France?: \bParis\b
      log_lacks: [Traceback, Failed to import from vllm]
