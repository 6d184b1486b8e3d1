# The builder for NCCL. Its library takes the place of the one that torch's wheels bring.
extends: build/commands
recognized_by: src/nccl.h.in
dry_run: false # Its device link needs real objects.
run:
  - arch=${TORCH_CUDA_ARCH_LIST/./}
  - make -j"$MAX_JOBS" -C src install PREFIX="$OUT/usr/local" NVCC_GENCODE="-gencode=arch=compute_$arch,code=sm_$arch"
  - rm -f "$OUT"/usr/local/lib/libnccl_static.a
  - sed -i "s|$OUT||" "$OUT"/usr/local/lib/pkgconfig/nccl.pc
outputs: [/usr/local/include/nccl.h]
replaces: [nvidia/nccl/lib/libnccl.so.2]
excused:
  targets:
    sm_100f: &fp8 NCCL compiles its FP8 reductions over NVLink switches for this target alone.
    sm_100a: *fp8 # With CUDA 12.8.
gates:
  nccl: {probe: loads, args: {module: torch, library: libnccl.so}}
