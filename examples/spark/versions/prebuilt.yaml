# Wheels that were built elsewhere, with a chat template and a tokenizer's file. Nothing is compiled.
# The image's gates check these wheels as they would a build of ours.
extends: images/vllm
name: spark-vllm
as_of: 2026-12-25

sources: {vllm: null}
python:
  packages:
    - https://wheels.example.com/vllm-0.36.0-cp312-abi3-linux_aarch64.whl
    - ray[default]

files:
  /opt/templates/: files/chat.jinja
  /opt/tiktoken/o200k_base.tiktoken: https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken
env:
  TIKTOKEN_ENCODINGS_BASE: /opt/tiktoken
workdir: /workspace
labels: {team: inference}
