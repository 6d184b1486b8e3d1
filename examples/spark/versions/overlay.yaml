# A published image, changed by a script that imports vLLM to find its file.
name: spark-vllm
base: vllm/vllm-openai:v0.28.0
platform: linux/arm64

overlay:
  packages:
    vllm:
      patches:
        - {file: patches/set-default.py, args: [VLLM_ENGINE_READY_TIMEOUT_S, 3600]}

python:
  version: "3.12"
  remove: [flashinfer-jit-cache] # So that FlashInfer compiles its kernels for this GPU.

gates:
  imports: {args: {modules: [vllm]}}
