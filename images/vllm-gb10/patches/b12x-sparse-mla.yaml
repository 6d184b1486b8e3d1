why: >
  No attention backend is chosen for GLM's sparse MLA on SM12x. Only a fork with the B12X backend
  can take this. Its effect is unproven, so pass --attention-backend B12X as well.
edits:
  - file: vllm/platforms/cuda.py
    find: |2
              elif device_capability.major == 12:
                  return [
                      AttentionBackendEnum.TRITON_MLA,
    replace: |2
              elif device_capability.major == 12:
                  return [
                      AttentionBackendEnum.TRITON_MLA,
                      AttentionBackendEnum.B12X,
