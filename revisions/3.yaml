fixes:
  - cuBLAS is 13.8.2.12 or later, since torch's own can give wrong matrix products on Blackwell
  - cuBLAS and NCCL have the versions that vLLM's docker/versions.json names
  - gates check that torch loads that cuBLAS, and run a matrix product
  - the JIT caches include those of b12x and Humming, and their key includes apache-tvm-ffi
  - real NCCL and FlashInfer's ahead-of-time kernels pass their gates, and FlashInfer 0.7 builds
  - no fix is optional, and one whose fault the tree does not have is skipped without a warning
adds: []
