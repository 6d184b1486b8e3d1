# A published SGLang image made to fit the DGX Spark (GB10). Nothing is compiled.
# It keeps the Python packages of its base, cuBLAS included.
# A release adds `name` and `base`.
platform: linux/arm64
cuda_arch: 12.1a

overlay:
  packages:
    sglang:
      patches: [patches/tiles-for-gb10.yaml]
