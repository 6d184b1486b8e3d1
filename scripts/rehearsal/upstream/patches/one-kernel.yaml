why: It stands for a fork's change to one kernel of _moe_C_stable_libtorch.
edits:
  - file: csrc/moe/moe_align_sum_kernels.cu
    find: "  if (expert_id < 0) return true;\n"
    replace: "  if (expert_id <= -1) return true;\n"
