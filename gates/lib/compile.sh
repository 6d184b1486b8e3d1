#!/usr/bin/env bash
# Compiles and links a kernel for TORCH_CUDA_ARCH_LIST, and prints the toolkit's version:
#
#   compile.sh 'HEADERS' 'LIBRARIES'
#
# It tries the toolchain before the first compile, and the image's JIT compiler in the `jit` gate.
set -euo pipefail
read -ra headers <<<"$1"
read -ra libraries <<<"$2"
home=${CUDA_HOME:-/usr/local/cuda}
if [[ -x $home/bin/nvcc ]]; then
  nvcc=$home/bin/nvcc
elif ! nvcc=$(command -v nvcc); then
  [[ -z ${CUDA_HOME:-}$1$2 ]] && exit # Nothing says that this release needs one.
  echo "error: there is no nvcc in $home/bin or on the PATH" >&2
  exit 1
fi

cd "$(mktemp -d)"
problems=0 code=${TORCH_CUDA_ARCH_LIST/./}
try() {
  local problem=$1
  shift
  "$nvcc" "-gencode=arch=compute_$code,code=sm_$code" "-L$home/lib" "$@" >log 2>&1 && return
  echo "error: $problem: $(grep -m 1 -E 'error|fatal|cannot' log || tail -n 1 log)" >&2
  problems=1
}
echo '__global__ void sample(int* x) { *x = 1; } void launch(int* x) { sample<<<1, 1>>>(x); }' >sample.cu
try "$nvcc cannot compile for $TORCH_CUDA_ARCH_LIST" -Xcompiler=-fPIC -c sample.cu
((problems == 0)) || exit 1
for header in "${headers[@]}"; do
  echo "#include <$header>" >header.cu
  try "the toolkit lacks $header" -M header.cu
done
for library in cudart_static "${libraries[@]}"; do
  try "-l$library cannot be linked" -shared sample.o "-l$library" -o sample.so
done
((problems == 0)) || exit 1
"$nvcc" --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p'
