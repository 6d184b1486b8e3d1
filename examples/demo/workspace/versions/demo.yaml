# A little CUDA package with a submodule, a FetchContent dependency and a patch.
name: localhost/saxpy
base: localhost/imgbuild-debian:12
cuda_arch: 12.1a
as_of: 2026-09-07
jobs: {max: 4, memory: 1GiB}

apt:
  build: [g++, ccache]
  run: [python3]

python:
  version: "3.11"
  glibc: "2.36"
  build_packages:
    - cuda-toolkit[nvcc,cccl,crt,nvvm,cudart]==13.0.3

toolchain:
  env:
    CUDA_HOME: /opt/venv/lib/python3.11/site-packages/nvidia/cu13
    CUDACXX: /opt/venv/lib/python3.11/site-packages/nvidia/cu13/bin/nvcc
    LIBRARY_PATH: /opt/venv/lib/python3.11/site-packages/nvidia/cu13/lib

sources:
  saxpy:
    url: ../remotes/saxpy
    commit: a228048973c599d5af6a38643963f1644d50149d
    tree: 9d3b76381cf66a514aa293d54764e7a3d2de5a00
    patches: [patches/follow-the-arch.diff]
    cmake: {files: [CMakeLists.txt]}
    deps:
      axpy: {url: ../remotes/axpy}
    build:
      with: wheel
      packages: [saxpy]
      outputs: [saxpy/libsaxpy.so]

cmd: [python]

gates:
  arch:
    args: {contains: [saxpy/libsaxpy.so]}
  imports:
    args: {modules: [saxpy.kernel]}
  units: {gpu: true, optional: true}
  kernel: {probe: saxpy_kernel, gpu: true, optional: true}
