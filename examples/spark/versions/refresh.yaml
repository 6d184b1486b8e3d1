# A branch's Python over the binaries of a published image. `check` compares their native sources.
name: spark-vllm
base: vllm/vllm-openai:v0.28.0
platform: linux/arm64

sources:
  vllm-fork:
    url: https://github.com/vllm-project/vllm
    ref: releases/v0.28.0
    skip_submodules: ["*"]

overlay:
  packages:
    vllm: {python_from: vllm-fork}

gates:
  imports: {args: {modules: [vllm]}}
