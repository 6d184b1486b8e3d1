# Build it with:  imgbuild build $release
# For vLLM on a DGX Spark instead, start with:  imgbuild init NAME --vllm TAG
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
