extends: versions/debian
sources:
  sglang:
    url: ../remotes/sglang
    ref: v0.5.9
    build: sglang
python:
  # This version asks for CUDA 12, and for 10 GB of packages that importing it does not need.
  exclude: [torch, torchao, torchaudio, torchcodec, torchvision, torch-memory-saver, timm, xgrammar,
            compressed-tensors, outlines, quack-kernels, flashinfer-python, flashinfer-cubin, sgl-kernel,
            nvidia-cutlass-dsl, cuda-python]
gates:
  imports: {args: {modules: [sglang]}}
