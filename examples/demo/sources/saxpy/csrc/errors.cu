extern "C" const char* error_text(int code) { return cudaGetErrorString(cudaError_t(code)); }
