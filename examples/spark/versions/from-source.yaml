# A tag of vLLM with one pull request and nothing else of main, on our own FlashInfer and NCCL.
extends: images/vllm
name: spark-vllm
as_of: 2026-12-25

sources:
  vllm:
    ref: v0.28.0
    merge:
      - {pr: 12345, how: pick, exclude: [tests/, docs/]} # Put your pull request's number here.
  flashinfer:
    url: https://github.com/flashinfer-ai/flashinfer
    ref: v0.6.17
    build: flashinfer
  flashinfer-jit-cache:
    from: flashinfer
    build: {with: flashinfer-jit-cache, needs: [flashinfer]}
  nccl:
    url: https://github.com/NVIDIA/nccl
    ref: v2.30.7-1
    build: nccl
