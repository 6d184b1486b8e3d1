extends: images/sglang-gb10
name: localhost/rehearsal
base: localhost/imgbuild-sglang:wheel
platform: null
gates:
  imports: {gpu: true, args: {modules: [sglang.kernels.ops.attention.dsa.tilelang_kernel]}}
