why: One FP8 type keeps three units for sm_100f, and saves most of the compile.
edits:
  - file: src/device/symmetric/generate.py
    find: 'all_tys = ["f32","f16","bf16","f8e4m3","f8e5m2"]'
    replace: 'all_tys = ["f8e4m3"]'
