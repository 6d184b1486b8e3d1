// Stands in for the CUDA driver of a GPU that the tests cannot have. GPU holds its capability
// as two numbers, and then a word for its UUID. With GPU_ERROR it fails to start.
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
  return sscanf(getenv("GPU"), attribute == 75 ? "%d" : "%*d %d", value), 0;
}

// It stands in for NVML too.
int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version, int size) { return strcpy(version, "575.57.08"), 0; }
