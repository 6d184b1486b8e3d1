# Build it with:  imgbuild build $release
# To build a vLLM fork for a DGX Spark instead, start from:  extends: images/vllm-gb10
name: localhost/hello
base: $base

apt:
  run: [python3]

python:
  version: "3.11" # That of the base's python3.

sources:
  hello:
    url: ../hello.git # Anything that git takes.
    commit: $commit
    tree: $tree
    patches:
      - patches/greeting.yaml
    build: {with: wheel}

cmd: [python, -m, hello]

gates:
  greeting:
    probe: command
    args: {run: python -m hello, expect: patched}
