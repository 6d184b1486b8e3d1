// Stands in for the CUDA driver of a GPU that the tests cannot have. GPU holds its capability
// as two numbers, and then a word for its UUID. With GPU_ERROR it fails to start.
// A file named state in LD_LIBRARY_PATH may hold its free GiB of 120, and the error of a context.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef CUDA
#define CUDA 13000
#endif

int cuInit(int flags) { return getenv("GPU_ERROR") ? atoi(getenv("GPU_ERROR")) : 0; }
int cuGetErrorString(int error, const char **text) { return *text = "it is broken", 0; }
int cuDeviceGet(int *device, int index) { return *device = 0; }
int cuDriverGetVersion(int *version) { return *version = CUDA, 0; }
int cuDeviceGetName(char *name, int size, int device) { return strcpy(name, "Stand-in"), 0; }
int cuDeviceGetUuid(char *uuid, int device) { return sscanf(getenv("GPU"), "%*d %*d %15s", uuid), 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  if (attribute == 18) return *value = 0; // It has memory of its own.
  return sscanf(getenv("GPU"), attribute == 75 ? "%d" : "%*d %d", value), 0;
}

static int state(const char *format, int value) {
  char path[4096];
  snprintf(path, sizeof path, "%s/state", getenv("LD_LIBRARY_PATH") ?: "");
  FILE *file = fopen(path, "r");
  if (file) fscanf(file, format, &value), fclose(file);
  return value;
}

int cuDevicePrimaryCtxRetain(void **context, int device) { return state("%*d %d", 0); }
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemAlloc_v2(void *block, size_t size) { return 0; }

int cuMemGetInfo_v2(size_t *unused, size_t *total) {
  return *unused = (size_t)state("%d", 118) << 30, *total = (size_t)120 << 30, 0;
}

// Like driver 580, it refuses a unit whose first entry is PTX of a version after 9.0.
int cuModuleLoadData(void **module, const unsigned *unit) {
  return unit[0] == 0xBA55ED50 && (unit[4] & 0xFFFF) == 1 && unit[10] > 0x90000 ? 222 : 0;
}
int cuModuleUnload(void *module) { return 0; }

// It stands in for NVML too. DRIVER may hold its version.
int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version, int size) {
  return strcpy(version, getenv("DRIVER") ?: "575.57.08"), 0;
}
