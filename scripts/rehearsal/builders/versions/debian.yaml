name: localhost/rehearsal
as_of: 2026-12-25
base: localhost/imgbuild-debian:13
jobs: {memory: 4GiB}
apt:
  build: [build-essential, ccache, git, python3-dev, python3-venv]
  run: [python3, g++]
python: {version: "3.13", glibc: "2.41"}
toolchain: {cuda: "13.0"}
