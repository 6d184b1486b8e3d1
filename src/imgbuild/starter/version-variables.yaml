# What NAME_VERSION in a versions.env stands for, where that is not the Python package NAME.
packages:
  CUTLASS_DSL: nvidia-cutlass-dsl
  FLASHINFER: flashinfer-python
  NVSHMEM: nvidia-nvshmem-cu13
  PYTORCH: torch
  TVM_FFI: apache-tvm-ffi
others:
  the base image decides it: [CUDA, CUDNN, DEBIAN, GCC, OS, UBUNTU]
  it is no Python package: [BUILD, CUTLASS, DOCKER, DRIVER, GDRCOPY, IMAGE, NCCL, NODE, RELEASE, UCX]
  give it as 'build.rust.version': [RUST]
  the lock pins imgbuild's own installer: [UV]
