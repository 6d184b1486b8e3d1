why: The fault of topk-fallback.yaml, in the file that chooses the top-k kernel from vLLM 0.30.
edits:
  - file: vllm/model_executor/layers/indexer_topk.py
    find: |2
              if self._is_cuda and topk_tokens in (512, 1024, 2048):
                  return "persistent"
    replace: |2
              has_room = not current_platform.is_device_capability_family(120)
              if has_room and self._is_cuda and topk_tokens in (512, 1024, 2048):
                  return "persistent"
