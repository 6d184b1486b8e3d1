why: >
  Under concurrent MTP, Triton may pass a scalar as a plain integer, which has no .to(), and the
  fork then fails to restore a checkpoint. The kernel above this one has the two lines the other
  way round, so each is found by its start.
edits:
  - file: vllm/v1/worker/gpu/boundary_checkpoint.py
    find: source = pool_ptr + block.to(tl.int64)
    replace: source = pool_ptr + tl.cast(block, tl.int64)
  - file: vllm/v1/worker/gpu/boundary_checkpoint.py
    find: destination = (base + slot.to(tl.int64)
    replace: destination = (base + tl.cast(slot, tl.int64)
