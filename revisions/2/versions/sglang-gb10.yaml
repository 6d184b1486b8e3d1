# SGLang's own image for GLM-5.3 Flash, with the model code that can capture layers for DFlash.
extends: images/sglang-gb10
name: sglang
base: lmsysorg/sglang:glm-5.3-flash-arm64@sha256:73f9294b78e38d8cc297bfed16daec8ac192b126a2d1fb9055e259a632c68f00

sources:
  sglang-upstream:
    url: https://github.com/sgl-project/sglang
    commit: aa8c950a3df62b6642c4ea60a93a5e3eb1a1450e
    skip_submodules: ["*"]

overlay:
  packages:
    sglang:
      # Each of the two needs the other, so never replace one alone.
      files:
        - source: sglang-upstream
          from: python/sglang/srt/models/glm5_next.py
          to: srt/models/glm5_next.py
        - source: sglang-upstream
          from: python/sglang/srt/layers/communicator_mhc.py
          to: srt/layers/communicator_mhc.py

gates:
  dflash:
    probe: command
    args:
      run: grep 'def set_dflash_layers_to_capture' /sgl-workspace/sglang/python/sglang/srt/models/glm5_next.py
  imports:
    gpu: true
    args: {modules: [sglang.srt.models.glm5_next]}
