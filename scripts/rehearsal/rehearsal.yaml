# r27 with only what a machine without GitHub, a registry or a Spark forces on it.
# scripts/rehearse writes pins.yaml, which extends r27 with the local repositories.
extends: versions/pins
name: localhost/rehearsal
platform: null # This machine's.
base: localhost/imgbuild-debian:12
toolchain: {cuda: "13.0"}

apt:
  snapshot: null

python:
  version: "3.11"
  glibc: "2.36"
  from_source: [instanttensor] # It has a wheel for x86-64, and r27 has to build it.

# The fork's own patches, commands and gates: what they work on is not in the public releases.
sources:
  vllm:
    patches:
      - drop: draft-head-on-sm121
      - drop: cast-checkpoint-scalars
    build:
      version: 0.28.0
  lmcache:
    build:
      version: 0.5.5
      run: null
      outputs: [lmcache/cuda_ops.*so]

accept:
  import: [vllm.third_party.deep_gemm] # Its stand-in has the real Python, and an empty library.

gates:
  built-imports: {gpu: false}
  lmcache-interposer: null
  b12x-roce: null
  glm53: null
