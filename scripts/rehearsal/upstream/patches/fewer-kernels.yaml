why: Marlin's variants and the CUTLASS 2 matrix product are most of the compile time.
edits:
  - file: csrc/quantization/marlin/generate_kernels.py
    find: "for quant_config in QUANT_CONFIGS:"
    replace: "for quant_config in QUANT_CONFIGS[:1]:"
  - file: CMakeLists.txt
    find: list(APPEND VLLM_STABLE_EXT_SRC "${SCALED_MM_C2X_SRCS}")
    replace: message(STATUS "Leaving out scaled_mm_c2x")
  - file: csrc/quantization/w8a8/cutlass/scaled_mm_entry.cu
    find: "#include <cudaTypedefs.h>"
    replace: "#include <cudaTypedefs.h>\n#undef ENABLE_SCALED_MM_C2X"
