why: Marlin's variants are most of the compile time.
edits:
  - file: csrc/quantization/marlin/generate_kernels.py
    find: "for quant_config in QUANT_CONFIGS:"
    replace: "for quant_config in QUANT_CONFIGS[:1]:"
