why: >-
  scaled_mm_c2x.cu is the slowest unit, and no GPU after Ada has a use for it. There it is compiled
  as compute_89, and vLLM calls only its sm80 kernels, which then trap.
edits:
  # The flag ENABLE_SCALED_MM_C2X stays, so the other units' commands and cache entries do too.
  - file: CMakeLists.txt
    find: |2
          message(STATUS "Building scaled_mm_c2x for archs: ${SCALED_MM_2X_ARCHS}")
    replace: |2
          if (SCALED_MM_2X_ARCHS STREQUAL "8.9+PTX" AND NOT "8.9" IN_LIST CUDA_ARCHS)
            list(REMOVE_ITEM VLLM_STABLE_EXT_SRC "${SCALED_MM_C2X_SRCS}")
            set_property(SOURCE "csrc/quantization/w8a8/cutlass/scaled_mm_entry.cu"
              APPEND PROPERTY COMPILE_DEFINITIONS WITHOUT_SCALED_MM_C2X)
            message(STATUS "Not building scaled_mm_c2x, which cannot run on ${CUDA_ARCHS}")
          else()
            message(STATUS "Building scaled_mm_c2x for archs: ${SCALED_MM_2X_ARCHS}")
          endif()
  # A fork that sends later GPUs to the sm89 kernels changes these lines, and keeps the unit.
  - file: csrc/quantization/w8a8/cutlass/scaled_mm_entry.cu
    count: 2
    find: |
      #if defined ENABLE_SCALED_MM_C2X && ENABLE_SCALED_MM_C2X
        if (version_num == 89) {
    replace: |
      #if defined ENABLE_SCALED_MM_C2X && ENABLE_SCALED_MM_C2X && !defined WITHOUT_SCALED_MM_C2X
        if (version_num == 89) {
