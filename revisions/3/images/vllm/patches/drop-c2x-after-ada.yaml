why: >-
  scaled_mm_c2x.cu is the slowest unit, and no GPU after Ada has a use for it. There it is compiled
  as compute_89, and vLLM calls only its sm80 kernels, which then trap.
edits:
  - file: CMakeLists.txt
    find: |2
          ARCHS 7.5 8.0 8.7 8.9+PTX
          SRCS "csrc/quantization/w8a8/cutlass/scaled_mm_c2x.cu"
    replace: |2
          ARCHS 7.5 8.0 8.7 8.9
          SRCS "csrc/quantization/w8a8/cutlass/scaled_mm_c2x.cu"
  # These two only add comments. A fork that runs the kernels on later GPUs has changed one of the
  # lines, so the patch does not fit, and the unit stays.
  - file: csrc/cutlass_extensions/common.hpp
    find: "#if __CUDA_ARCH__ >= 800 && __CUDA_ARCH__ < 890\n"
    replace: "#if __CUDA_ARCH__ >= 800 && __CUDA_ARCH__ < 890  // Not built after Ada.\n"
  - file: csrc/quantization/w8a8/cutlass/scaled_mm_entry.cu
    count: 2
    find: "if (version_num == 89) {\n"
    replace: "if (version_num == 89) {  // Not built after Ada.\n"
