#!/usr/bin/env bash
# Lays NVIDIA's wheels out as the toolkit of an nvidia/cuda devel image: toolkit.sh ROOT VERSION
set -euo pipefail
root=$1
cuda=$root/usr/local/cuda

parts=nvcc,cccl,crt,nvvm,cudart,nvrtc,nvjitlink,nvtx,cublas,cufft,cufile,curand,cusolver,cusparse
python -m pip install --quiet --no-compile --target "$root/wheels" "cuda-toolkit[$parts]==$2"
mkdir -p "$root/usr/local" "$root/etc/ld.so.conf.d"
mv "$root/wheels/nvidia/cu13" "$cuda"
rm -r "$root/wheels"

# The wheels lack lib64, the unversioned links, and a stub of the driver to link against.
ln -s lib "$cuda/lib64"
for library in "$cuda"/lib/lib*.so.*; do
  ln -sf "${library##*/}" "${library%%.so.*}.so"
done
mkdir "$cuda/lib/stubs"
cc -E -I"$cuda/include" "$cuda/include/cuda.h" | grep -oP 'CUresult\s+\Kcu\w+(?=\s*\()' | sort -u |
  sed 's/.*/int &(void) { return 34; } \/* CUDA_ERROR_STUB_LIBRARY *\//' |
  cc -xc - -shared -fPIC -Wl,-soname,libcuda.so.1 -o "$cuda/lib/stubs/libcuda.so"
echo /usr/local/cuda/lib64 >"$root/etc/ld.so.conf.d/cuda.conf"
