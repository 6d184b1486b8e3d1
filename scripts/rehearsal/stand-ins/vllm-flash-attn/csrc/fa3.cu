// The real units compile for any GPU, and take hours. This one fails, so that the waste shows.
#if __CUDA_ARCH_LIST__ != 900
#error "FlashAttention 3 is being built for a GPU other than Hopper"
#endif

__global__ void fa3() {}
