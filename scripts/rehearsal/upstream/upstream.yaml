# The newest vLLM through images/vllm, without its slowest kernel variants.
# scripts/rehearse writes pins.yaml, which extends that image with the local repositories.
extends: versions/pins
name: localhost/rehearsal
as_of: 2026-12-25
platform: null # This machine's.
base: localhost/imgbuild-cuda:13.2

apt:
  snapshot: null

python:
  version: "3.13"
  glibc: "2.41"

sources:
  vllm:
    patches: [patches/fewer-kernels.yaml]

accept:
  import: [vllm.third_party.deep_gemm] # Its stand-in has the real Python, and an empty library.

gates:
  built-imports: {gpu: false}
