// Stands in for the CUDA driver of a GPU that the tests cannot have. GPU holds its capability
// as two numbers, and then a word for its UUID.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(int flags) { return 0; }
int cuDeviceGet(int *device, int index) { return *device = 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetName(char *name, int size, int device) { return strcpy(name, "Stand-in"), 0; }
int cuDeviceGetUuid(char *uuid, int device) { return sscanf(getenv("GPU"), "%*d %*d %15s", uuid), 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  return sscanf(getenv("GPU"), attribute == 75 ? "%d" : "%*d %d", value), 0;
}
