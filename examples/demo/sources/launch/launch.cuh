#pragma once

constexpr int THREADS = 256;

inline int blocks_for(int count) { return (count + THREADS - 1) / THREADS; }

struct DeviceArray {
  float* data = nullptr;
  size_t bytes;

  DeviceArray(const float* host, int count) : bytes(count * sizeof(float)) {
    cudaMalloc(&data, bytes);
    cudaMemcpy(data, host, bytes, cudaMemcpyHostToDevice);
  }
  ~DeviceArray() { cudaFree(data); }
  cudaError_t copy_to(float* host) { return cudaMemcpy(host, data, bytes, cudaMemcpyDeviceToHost); }
};
