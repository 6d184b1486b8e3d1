# The three builders of examples/spark/versions/from-source.yaml, with their own gates alone.
extends: versions/debian
python:
  packages: [torch==2.13.0] # It was built against this version of NCCL.
sources:
  flashinfer:
    url: ../remotes/flashinfer
    ref: v0.7.6.post1
    build: flashinfer
  flashinfer-jit-cache:
    from: flashinfer
    build: {with: flashinfer-jit-cache, needs: [flashinfer]}
  nccl:
    url: ../remotes/nccl
    ref: v2.29.7-1
    patches: [patches/fewer-nccl-kernels.yaml]
    build: {with: nccl, env: {ONLY_FUNCS: SendRecv}}
