# A tag of vLLM with a pull request, a chat template and a tokenizer's file. Only the libraries that
# the request changes are compiled. The others come from vLLM's published wheel.
extends: images/vllm
name: spark-vllm
as_of: 2026-12-25

sources:
  vllm:
    ref: v0.36.0
    merge:
      - {pr: 12345, how: pick} # Put your pull request's number here.
    build: {reuse: true}
python:
  packages: ["ray[default]"]

files:
  /opt/templates/: files/chat.jinja
  /opt/tiktoken/o200k_base.tiktoken: https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken
env:
  TIKTOKEN_ENCODINGS_BASE: /opt/tiktoken
workdir: /workspace
labels: {team: inference}
