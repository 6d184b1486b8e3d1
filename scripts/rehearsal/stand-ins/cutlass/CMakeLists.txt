# Stands in for CUTLASS's own build file: its consumers need only the three folders.
set(CUTLASS_DIR ${CMAKE_CURRENT_SOURCE_DIR} CACHE PATH "")
set(CUTLASS_INCLUDE_DIR ${CUTLASS_DIR}/include CACHE PATH "")
set(CUTLASS_TOOLS_UTIL_INCLUDE_DIR ${CUTLASS_DIR}/tools/util/include CACHE PATH "")

# Like the real file, it has a download that only someone who sets both variables reaches.
if(CUTLASS_LIBRARY_HEURISTICS_PROBLEMS_FILE)
  get_filename_component(problems "${CUTLASS_LIBRARY_HEURISTICS_PROBLEMS_FILE}" ABSOLUTE)
  set(CUTLASS_LIBRARY_HEURISTICS_PROBLEMS_FILE "${problems}" CACHE STRING "" FORCE)
endif()
if(CUTLASS_LIBRARY_HEURISTICS_PROBLEMS_FILE)
  if(DEFINED CUTLASS_NVMMH_URL)
    include(FetchContent)
    FetchContent_Declare(nvmmh URL ${CUTLASS_NVMMH_URL})
    FetchContent_MakeAvailable(nvmmh)
  endif()
endif()
