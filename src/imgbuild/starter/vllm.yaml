extends: images/vllm
name: vllm
as_of: $as_of
sources:
  vllm:
    $pin
