why: >
  At long context persistent top-k wants 62 blocks, and a GB10 has 48 SMs; its own fallback wants
  128 KB of shared memory, and a GB10 has 99. The indexer's other branch needs neither.
edits:
  - file: vllm/model_executor/layers/sparse_attn_indexer.py
    find: use_persistent_topk = current_platform.is_cuda() and topk_tokens in (
    replace: |-
      has_room = not current_platform.is_device_capability_family(120)
              use_persistent_topk = has_room and current_platform.is_cuda() and topk_tokens in (
