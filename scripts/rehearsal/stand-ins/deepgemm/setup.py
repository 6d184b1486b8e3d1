"""Stands in for DeepGEMM's own build, which vLLM runs from 0.32."""

from setuptools import Extension, setup  # type: ignore[import-untyped]

extension = Extension(
    "deep_gemm._C_extension",
    ["csrc/python_api.cpp"],
    include_dirs=["third-party/cutlass/include"],
    py_limited_api=True,
)
setup(name="deep_gemm", packages=["deep_gemm"], ext_modules=[extension])
