fixes:
  - images/vllm stands on plain Ubuntu, with CUDA 13.0 from the wheels that torch needs anyway
  - the patches that only choose targets no longer keep 'build.reuse' from taking a library
  - copies of CUTLASS that a GPU of the 12.x family does not need are not fetched
  - the kernels gate runs FlashAttention 2
adds: []
