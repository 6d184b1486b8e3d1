extends: versions/debian
sources:
  flashinfer:
    url: ../remotes/flashinfer
    ref: v0.6.17
    build: flashinfer
  flashinfer-jit-cache:
    from: flashinfer
    build: {with: flashinfer-jit-cache, needs: [flashinfer]}
gates:
  arch:
    args: {contains: [norm/norm.so, page/page.so]}
  symbols:
    args: {allow: ["TVMFFI*"]}
  ahead-of-time:
    probe: command
    env: {FLASHINFER_CUDA_ARCH_LIST: 12.1a}
    args:
      run: python -c 'from flashinfer.jit.norm import gen_norm_module as m; assert m().is_aot; print(m().build_and_load())'
