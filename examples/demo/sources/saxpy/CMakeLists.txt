cmake_minimum_required(VERSION 3.26)
project(saxpy LANGUAGES CXX CUDA)

include(FetchContent)
set(AXPY_TAG v1)
FetchContent_Declare(axpy GIT_REPOSITORY https://example.invalid/axpy.git GIT_TAG ${AXPY_TAG})
FetchContent_MakeAvailable(axpy)

add_library(saxpy SHARED csrc/saxpy.cu csrc/errors.cu)
set_target_properties(saxpy PROPERTIES CUDA_ARCHITECTURES 80-real)
target_include_directories(saxpy PRIVATE third_party/launch)
target_link_libraries(saxpy PRIVATE axpy)
install(TARGETS saxpy LIBRARY DESTINATION saxpy)
