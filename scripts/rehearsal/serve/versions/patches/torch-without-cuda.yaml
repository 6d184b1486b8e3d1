why: PyPI's torch is a CUDA build, whose CMake package needs a CUDA toolkit. Its CPU libraries do not.
edits:
  - file: CMakeLists.txt
    find: "\nfind_package(Torch REQUIRED)\n"
    replace: |

      run_python(TORCH_INSTALL_PREFIX "import torch; print(torch.__path__[0])" "Failed to find torch")
      add_library(torch INTERFACE)
      target_include_directories(torch SYSTEM INTERFACE
        ${TORCH_INSTALL_PREFIX}/include ${TORCH_INSTALL_PREFIX}/include/torch/csrc/api/include)
      target_link_libraries(torch INTERFACE
        ${TORCH_INSTALL_PREFIX}/lib/libtorch_cpu.so ${TORCH_INSTALL_PREFIX}/lib/libc10.so)
