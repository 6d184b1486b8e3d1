#include "axpy.cuh"
#include "launch.cuh"

__global__ void saxpy_kernel(int count, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = axpy(a, x[i], y[i]);
}

// y = a * x + y, for arrays on the host. Returns a CUDA error code.
extern "C" int saxpy(int count, float a, const float* x, float* y) {
  DeviceArray device_x(x, count), device_y(y, count);
  saxpy_kernel<<<blocks_for(count), THREADS>>>(count, a, device_x.data, device_y.data);
  cudaError_t launched = cudaGetLastError();
  return launched ? launched : device_y.copy_to(y);
}
