why: Marlin's variants and the CUTLASS 2 matrix product are two thirds of the compile time.
edits:
  - file: csrc/libtorch_stable/quantization/marlin/generate_kernels.py
    find: "for quant_config in QUANT_CONFIGS:"
    replace: "for quant_config in QUANT_CONFIGS[:1]:"
  - file: csrc/libtorch_stable/moe/marlin_moe_wna16/generate_kernels.py
    find: "for quant_config in QUANT_CONFIGS:"
    replace: "for quant_config in QUANT_CONFIGS[:1]:"
  - file: CMakeLists.txt
    find: if (SCALED_MM_2X_ARCHS)
    replace: if (SCALED_MM_2X_ARCHS AND NOT SCALED_MM_3X_ARCHS)
