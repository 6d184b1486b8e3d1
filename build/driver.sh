#!/usr/bin/env bash
# Runs in a base that was given the GPU, and fails if the driver does not work there. It prints the
# newest CUDA version of the driver's library, which may be the base's own cuda-compat.
set -euo pipefail

if [[ $(LD_PRELOAD=libcuda.so.1 "$BASH" -c : 2>&1) == *"'libcuda.so.1' from LD_PRELOAD"* ]]; then
  echo "the container was not given the driver's library, libcuda.so.1" >&2
  exit 1
fi

# nvidia-smi can work where CUDA does not, as with a stale device number for /dev/nvidia-uvm.
# A CUDA base has no Python, but one for compiling has a C compiler.
if cc -x c -o /tmp/imgbuild-driver - -ldl 2>/dev/null <<'C'; then
#include <dlfcn.h>
#include <stdio.h>

#define CALL(name, types, ...) ((int(*) types)dlsym(driver, #name))(__VA_ARGS__)

int main(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  const char *text = 0;
  int version = 0, device = 0, major = 0, minor = 0;
  int error = CALL(cuInit, (unsigned), 0);
  if (!error) error = CALL(cuDeviceGet, (int *, int), &device, 0);
  if (error) {
    CALL(cuGetErrorString, (int, const char **), error, &text);
    fprintf(stderr, "%s (CUDA error %d)\n", text ? text : "unknown error", error);
    return 1;
  }
  CALL(cuDriverGetVersion, (int *), &version);
  CALL(cuDeviceGetAttribute, (int *, int, int), &major, 75, device);
  CALL(cuDeviceGetAttribute, (int *, int, int), &minor, 76, device);
  printf("CUDA Version: %d.%d\nCapability: %d.%d\n", version / 1000, version % 1000 / 10, major, minor);
  return 0;
}
C
  /tmp/imgbuild-driver
elif command -v nvidia-smi >/dev/null; then
  said=$(nvidia-smi 2>&1) || { echo "nvidia-smi failed: ${said%%$'\n'*}" >&2 && exit 1; }
  echo "$said"
fi
