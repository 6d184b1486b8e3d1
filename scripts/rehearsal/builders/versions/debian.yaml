name: localhost/rehearsal
as_of: 2026-12-25
base: localhost/imgbuild-cuda:13.2
jobs: {memory: 4GiB}
apt:
  build: [build-essential, ccache, git, python3-dev, python3-venv]
  run: [python3]
python: {version: "3.13", glibc: "2.41"}
env: {CUDA_HOME: /usr/local/cuda}
toolchain:
  env: {CUDA_HOME: /usr/local/cuda}
