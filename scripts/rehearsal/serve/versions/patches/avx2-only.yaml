why: vLLM compiles its kernels three times, and the AVX2 library runs wherever the other two do.
edits:
  - file: setup.py
    find: |2
              ext_modules.append(CMakeExtension(name="vllm._C"))
              ext_modules.append(CMakeExtension(name="vllm._C_AVX512"))
    replace: |2
              # Only the AVX2 library is built.
  - file: vllm/platforms/cpu.py
    find: "if torch.cpu._is_avx512_supported():"
    replace: "if False:  # Only the AVX2 library is built."
