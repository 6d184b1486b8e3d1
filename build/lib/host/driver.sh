#!/usr/bin/env bash
# Runs in a base that was given the GPU, and fails if the driver does not work there. It prints the
# newest CUDA version of the driver's library, which may be the base's own cuda-compat, and
# reports on memory as gates/lib/driver.py does.
set -euo pipefail

if [[ $(LD_PRELOAD=libcuda.so.1 "$BASH" -c : 2>&1) == *"'libcuda.so.1' from LD_PRELOAD"* ]]; then
  echo "the container was not given the driver's library, libcuda.so.1" >&2
  exit 1
fi

# nvidia-smi can work where CUDA does not, as with a stale device number for /dev/nvidia-uvm.
# A CUDA base has no Python, but one for compiling has a C compiler.
program=${TMPDIR:-/tmp}/imgbuild-driver
if cc -x c -o "$program" - -ldl 2>/dev/null <<'C'; then
#include <dlfcn.h>
#include <stdio.h>

#define NOT_FOUND 500
#define CALL(name, types, ...) \
  (dlsym(driver, #name) ? ((int(*) types)dlsym(driver, #name))(__VA_ARGS__) : NOT_FOUND)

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

  // An error from here on is only reported. It may be a shortage, which can pass.
  void *context = 0;
  unsigned long long block = 0;
  size_t unused = 0, total = 0;
  int shared = 0;
  CALL(cuDeviceGetAttribute, (int *, int, int), &shared, 18, device);
  error = CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
  if (!error) error = CALL(cuCtxSetCurrent, (void *), context);
  if (!error) error = CALL(cuMemAlloc_v2, (unsigned long long *, size_t), &block, 1 << 20);
  if (!error) error = CALL(cuMemGetInfo_v2, (size_t *, size_t *), &unused, &total);
  if (error) {
    CALL(cuGetErrorString, (int, const char **), error, &text);
    printf("%s (CUDA error %d)\n", text ? text : "unknown error", error);
  } else {
    printf("GPU memory: %zu %zu %s\n", unused, total, shared ? "shared" : "own");
  }
  return 0;
}
C
  "$program"
  cat /proc/meminfo
elif command -v nvidia-smi >/dev/null; then
  output=$(nvidia-smi 2>&1) || { echo "nvidia-smi failed: ${output%%$'\n'*}" >&2 && exit 1; }
  echo "$output"
fi
