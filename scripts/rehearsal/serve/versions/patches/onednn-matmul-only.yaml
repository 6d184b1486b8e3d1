why: oneDNN compiles the primitives that vLLM turns off, and 425 reorders for quantised weights.
edits:
  - file: src/cpu/CMakeLists.txt
    find: add_library(${OBJ_LIB} OBJECT ${SOURCES})
    replace: |-
      list(FILTER SOURCES EXCLUDE REGEX "/cpu/(ref_|nchw_|nhwc_|ncsp_|nspc_|simple_(layer|resampling))")
      list(FILTER SOURCES EXCLUDE REGEX "/cpu/(gemm_(conv|x8|inner_product.cpp)|rnn/(brgemm|cell|ref)_)")
      list(FILTER SOURCES EXCLUDE REGEX "/cpu_reorder_comp_")
      add_library(${OBJ_LIB} OBJECT ${SOURCES})
  - file: src/cpu/reorder/cpu_reorder.cpp
    find: |2
                  {{f32, s8, 0}, &comp_f32_s8_impl_list_map()},
                  {{bf16, s8, 0}, &comp_bf16_s8_impl_list_map()},
                  {{s8, s8, 0}, &comp_s8_s8_impl_list_map()},
    replace: |2
                  // These reorders are not built.
