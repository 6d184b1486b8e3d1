fixes:
  - no rdma-core, which brought udev and systemd into the image
  - the JIT caches of b12x, Triton, TileLang and the driver are among the mounts
  - vLLM 0.30 and later build, and get the top-k patch
  - r27 has LMCache's real commit in its version, and no B12X patch where that backend is missing
  - FlashAttention 3 is built only for Hopper, and PTX is assembled for the GPU while building
  - scaled_mm_c2x.cu, the slowest unit, is left out for GPUs that cannot run it
adds: [images/vllm/image.yaml]
