# images/vllm with only what a machine without GitHub, a registry or a Spark forces on it.
# scripts/rehearse writes pins.yaml, which extends that image with the local repositories.
extends: versions/pins
name: localhost/rehearsal
as_of: 2026-12-25
platform: null # This machine's.
base: localhost/imgbuild-debian:13

apt:
  snapshot: null

python:
  version: "3.13"
  glibc: "2.41"

gates:
  built-imports: {gpu: false}
