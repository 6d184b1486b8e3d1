why: The fused all-reduce and norm uses CUDA IPC, which breaks tensor parallelism across nodes.
edits:
  - file: vllm/model_executor/layers/minimax_rms_norm/rms_norm_tp.py
    find: _MINIMAX_FUSED_AR_RMS_QK = getattr(torch.ops._C, "minimax_allreduce_rms_qk", None)
    replace: "_MINIMAX_FUSED_AR_RMS_QK = None  # CUDA IPC does not reach other nodes."
