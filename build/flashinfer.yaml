# The builder for FlashInfer's Python package, with the kernel sources that it compiles on first use.
extends: build/wheel
recognized_by: flashinfer/aot.py
packages: [flashinfer]
version_env: [] # The tree's version.txt decides.
dry_run: false # Nothing is compiled.
env:
  FLASHINFER_BUILD_NO_PIP: 1
  BUILD_NVEP: 0 # The expert-parallel transports, which it would build from further repositories.
