# Stands in for CUTLASS's own build file: its consumers need only the three folders.
set(CUTLASS_DIR ${CMAKE_CURRENT_SOURCE_DIR} CACHE PATH "")
set(CUTLASS_INCLUDE_DIR ${CUTLASS_DIR}/include CACHE PATH "")
set(CUTLASS_TOOLS_UTIL_INCLUDE_DIR ${CUTLASS_DIR}/tools/util/include CACHE PATH "")
