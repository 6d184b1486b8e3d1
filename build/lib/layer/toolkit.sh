#!/usr/bin/env bash
# Puts into /out what makes NVIDIA's wheels a toolkit at /usr/local/cuda: toolkit.sh VERSION SITE-PACKAGES
#
# That is only links, and a stub of the driver, so no file is in the image twice.
set -euo pipefail
shopt -s nullglob
version=$1 toolkit=$2/nvidia/cu${1%.*}

fail() {
  echo "error: $1" >&2
  exit 1
}

if [[ -e /usr/local/cuda || -L /usr/local/cuda ]]; then
  fail "the base has a /usr/local/cuda of its own. Use a plain base, or set 'toolchain: {cuda: null}'."
fi
command -v cc >/dev/null || fail "'toolchain.cuda' needs a host compiler in the image. Add g++ to 'apt.run'."
nvcc=$("$toolkit/bin/nvcc" --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p') || true
headers=$(awk '$2 == "CUDA_VERSION" { print int($3 / 1000) "." $3 % 1000 / 10 }' "$toolkit/include/cuda.h") || true
if [[ $nvcc != "$version" || $headers != "$version" ]]; then
  fail "'toolchain.cuda' is $version, but the locked wheels have nvcc ${nvcc:-none} and the headers of ${headers:-none}. See to it that 'python' neither overrides nor excludes them."
fi

mkdir -p "/out$toolkit/lib/stubs" /out/usr/local /out/etc/ld.so.conf.d
ln -s "$toolkit" /out/usr/local/cuda
ln -s lib "/out$toolkit/lib64"
for library in "$toolkit"/lib/lib*.so.*; do
  [[ -e ${library%%.so.*}.so ]] || ln -sf "${library##*/}" "/out${library%%.so.*}.so"
done

# A program links against this, and gets the real driver when it runs. 34 is CUDA_ERROR_STUB_LIBRARY.
for variant in PLAIN CUDA_API_PER_THREAD_DEFAULT_STREAM __CUDA_API_VERSION_INTERNAL; do
  cc -E "-D$variant" "-I$toolkit/include" "$toolkit/include/cuda.h"
done | grep -oP 'CUresult\s+\Kcu\w+(?=\s*\()' | LC_ALL=C sort -u | sed 's/.*/int &(void) { return 34; }/' |
  cc -xc - -shared -fPIC -Wl,-soname,libcuda.so.1 -o "/out$toolkit/lib/stubs/libcuda.so"

# Some container runtimes mount the driver at /usr/local/nvidia.
printf '%s\n' /usr/local/cuda/lib64 /usr/local/nvidia/lib{,64} >/out/etc/ld.so.conf.d/cuda.conf
