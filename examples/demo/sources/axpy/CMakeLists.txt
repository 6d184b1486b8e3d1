add_library(axpy INTERFACE)
target_include_directories(axpy INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
