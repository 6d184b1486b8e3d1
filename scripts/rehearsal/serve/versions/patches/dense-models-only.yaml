why: The model needs no kernel for mixtures of experts, MLA, Mamba or linear attention.
edits:
  - file: cmake/cpu_extension.cmake
    find: set(_C_AVX2_LIBS numa dnnl_ext)
    replace: |-
      list(FILTER VLLM_EXT_SRC_AVX2 EXCLUDE REGEX "moe|mla_decode|mamba|/fla.cpp")
      set(_C_AVX2_LIBS numa dnnl_ext)
  # Their operators stay declared, and raise an error if they are called.
  - file: csrc/cpu/torch_bindings.cpp
    find: ops.impl("dynamic_4bit_int_moe", torch::kCPU, &dynamic_4bit_int_moe_cpu);
    replace: // dynamic_4bit_int_moe is not built.
  - file: csrc/cpu/torch_bindings.cpp
    find: ops.impl("prepack_moe_weight", torch::kCPU, &prepack_moe_weight);
    replace: // prepack_moe_weight is not built.
  - file: csrc/cpu/torch_bindings.cpp
    find: ops.impl("cpu_fused_moe", torch::kCPU, &cpu_fused_moe);
    replace: // cpu_fused_moe is not built.
  - file: csrc/cpu/torch_bindings.cpp
    find: ops.impl("mla_decode_kvcache", torch::kCPU, &mla_decode_kvcache);
    replace: // mla_decode_kvcache is not built.
  - file: csrc/cpu/torch_bindings.cpp
    find: ops.impl("fused_gdn_gating_cpu", torch::kCPU, &fused_gdn_gating_cpu);
    replace: // fused_gdn_gating_cpu is not built.
  - file: csrc/cpu/torch_bindings.cpp
    find: |-
      ops.impl("chunk_gated_delta_rule_cpu", torch::kCPU,
                 &chunk_gated_delta_rule_cpu);
    replace: // chunk_gated_delta_rule_cpu is not built.
  - file: csrc/cpu/torch_bindings.cpp
    find: |-
      ops.impl("fused_sigmoid_gating_delta_rule_update_cpu", torch::kCPU,
                 &fused_sigmoid_gating_delta_rule_update_cpu);
    replace: // fused_sigmoid_gating_delta_rule_update_cpu is not built.
  - file: csrc/cpu/torch_bindings.cpp
    find: |-
      ops.impl("fused_sigmoid_gating_delta_rule_update_spec_cpu", torch::kCPU,
                 &fused_sigmoid_gating_delta_rule_update_spec_cpu);
    replace: // fused_sigmoid_gating_delta_rule_update_spec_cpu is not built.
  - file: csrc/cpu/torch_bindings.cpp
    find: ",\n      &causal_conv1d_update_cpu_impl);"
    replace: ");  // causal_conv1d_update_cpu is not built."
  - file: csrc/cpu/torch_bindings.cpp
    find: ",\n      &selective_state_update_cpu_impl);"
    replace: ");  // selective_state_update_cpu is not built."
  - file: csrc/cpu/torch_bindings.cpp
    find: ",\n      &mamba_chunk_scan_fwd_cpu_impl);"
    replace: ");  // mamba_chunk_scan_fwd_cpu is not built."
