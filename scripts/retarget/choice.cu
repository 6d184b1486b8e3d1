// Prints which of a unit's variants the driver ran.
#include <cstdio>

__global__ void report() {
#if defined __CUDA_ARCH_SPECIFIC__
  printf("%da", __CUDA_ARCH__);
#elif defined __CUDA_ARCH_FAMILY_SPECIFIC__
  printf("%df", __CUDA_ARCH__);
#elif defined __CUDA_ARCH__
  printf("%d", __CUDA_ARCH__);
#endif
}

int main() {
  cudaFuncAttributes kernel;
  if (cudaFuncGetAttributes(&kernel, report) != cudaSuccess) {
    printf("does not load");
    return 0;
  }
  report<<<1, 1>>>();
  if (cudaDeviceSynchronize() != cudaSuccess) return 1;
  printf(", ptxVersion %d", kernel.ptxVersion);
}
