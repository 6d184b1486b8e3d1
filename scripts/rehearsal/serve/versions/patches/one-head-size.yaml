why: Attention is compiled for twelve head sizes, and the model has one.
edits:
  - file: csrc/cpu/generate_cpu_attn_dispatch.py
    find: HEAD_DIMS_32 = [32, 64, 96, 128, 160, 192, 224, 256, 512]
    replace: HEAD_DIMS_32 = [64]
  - file: csrc/cpu/generate_cpu_attn_dispatch.py
    find: HEAD_DIMS_16 = [48, 80, 112]
    replace: HEAD_DIMS_16 = []
