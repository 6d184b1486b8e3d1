"""A little CUDA package: one kernel, called through ctypes."""
