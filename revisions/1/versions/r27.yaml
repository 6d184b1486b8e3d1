# A vLLM fork for GLM-5.3, with the b12x kernels and LMCache, for the DGX Spark.
# A tree that is not given here is recorded by the first `imgbuild lock r27`.
extends: images/vllm-gb10
name: glm53-jovian
as_of: 2026-09-07

python:
  overrides:
    - flashinfer-python==0.6.17
    - nvidia-cutlass-dsl[cu13]==4.6.2

sources:
  vllm:
    url: https://github.com/voipmonitor/vllm
    ref: integration/glm53-r27-release-20260906
    commit: 63a82f8d323e8538cbe6f88ae1812a1c01577a0f
    tree: f54cd9ca2b9434727715197d32150b75e82a9ebf
    patches:
      - file: ../images/vllm-gb10/patches/b12x-sparse-mla.yaml
        optional: true
        # Without the backend, the patched code raises AttributeError.
        only_when: {file: vllm/v1/attention/backends/registry.py, contains: "B12X ="}
      - {file: ../images/vllm-gb10/patches/draft-head-on-sm121.yaml, optional: true}
      - {file: ../images/vllm-gb10/patches/cast-checkpoint-scalars.yaml, optional: true}
    # What the tree's CMake is expected to declare. fmha_sm100 and vllm-flash-attn are taken as
    # the tree has them.
    deps:
      cutlass:
        commit: da5e086dab31d63815acafdac9a9c5893b1c69e2 # v4.4.2
        tree: e41cda383c529729667cab3511a850d1f501de46
      deepgemm:
        commit: 8b1392b978f5a03c828dd1711090d7fb50958b8a # On the branch nv_dev.
      flashkda:
        commit: 3b225bf26bb8e218928a1fe14751cb48cf31d11b
        tree: e8cf226562e56d0817462de76a614d32a83409ef
      flashmla:
        commit: a8f794d1251cbfd88a5011445dd5582289c727e4
      qutlass:
        commit: e74319e3405ce6d71965732880f5dc1f52371f64
        tree: 7c522b19e1341e36c63c86bbd664981dda49cd5e
      tml_fa4:
        commit: b206834606ed5b5f21f8eed6b0683f528ea9cf7d
      triton_kernels:
        commit: 0add68262ab0a2e33b84524346cb27cbb2787356 # v3.5.1
    build:
      version: 0.28.0.dev0+r27.g{commit} # The fork has no version of its own.

  lmcache:
    url: https://github.com/local-inference-lab/LMCache
    # That this commit is in this repository is inferred. If it is not, pin
    # 63919a2c6c310f9b34de7049b9b28b77fab13ca0, the head of pull request 51: it has the same tree.
    commit: 822330db1160d2847538d53f9e6f4eeee2404f4d
    tree: 008ac3e09ae5917aa0849147480d7bd5b9f8b37a
    build:
      version: 0.5.5.dev0+glm53cache.engine.822330db
      run:
        - make -C csrc/cumem_ipc_interposer CUDA_HOME=/usr/local/cuda
        - install -D -t "$OUT/opt/lmcache/lib" "$(find . -name liblmcache_cumem_shareable.so -print -quit)"
      outputs: [lmcache/cuda_ops.*so, /opt/lmcache/lib/liblmcache_cumem_shareable.so]

  b12x:
    url: https://github.com/voipmonitor/b12x
    ref: integration/glm53-r27-release-20260906
    commit: e8ad299b174f16e2e8fb5879bea272f4efbb53f2
    tree: f3cd8a9eb00d3226a1acbbed1efedf10cc1c3e71

gates:
  lmcache-interposer:
    probe: command
    args:
      run: nm -D --defined-only /opt/lmcache/lib/liblmcache_cumem_shareable.so | grep -w cuMemCreate
  b12x-roce:
    probe: imports
    gpu: true
    args:
      modules: [b12x.comm.roce, vllm.distributed.device_communicators.b12x_roce_all_reduce]
  glm53:
    probe: vllm_registry
    gpu: true
    args: {backends: [B12X], models: [Glm5NextForConditionalGeneration]}
