# Stands in for flash-attention's build file. As in the real one, FA2 is PTX only on a GB10, and
# FA3 has a target even when its list of architectures is empty.
set_gencode_flags_for_srcs(SRCS csrc/fa2.cu CUDA_ARCHS "8.0+PTX")
cuda_archs_loose_intersection(FA3_ARCHS "9.0a" "${CUDA_ARCHS}")
set_gencode_flags_for_srcs(SRCS csrc/fa3.cu CUDA_ARCHS "${FA3_ARCHS}")
foreach(version 2 3)
  define_extension_target(_vllm_fa${version}_C DESTINATION vllm_flash_attn LANGUAGE CUDA
    SOURCES csrc/fa${version}.cu csrc/module.cpp USE_SABI 3 WITH_SOABI
    INCLUDE_DIRECTORIES csrc/cutlass/include ${CMAKE_SOURCE_DIR}/csrc)
endforeach()
