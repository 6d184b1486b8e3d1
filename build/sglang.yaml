# The builder for SGLang's Python package. Its kernels come as a wheel, or from a source of their own.
extends: build/wheel
recognized_by: python/sglang/launch_server.py
subdir: python
packages: [sglang]
version: "{tag}+g{commit}"
