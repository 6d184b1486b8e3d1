why: >
  With these defaults the sparse attention kernel asks for 169,984 bytes of shared memory, and a
  GB10 has 101,376 for a block.
edits:
  - file: kernels/ops/attention/dsa/tilelang_kernel.py
    find: |2
          block_I=64,
          num_stages=2,
          threads=256,
    replace: |2
          block_I=32,
          num_stages=1,
          threads=128,
  - file: kernels/ops/attention/dsa/tilelang_kernel.py
    find: "    block_I: int = 64,\n):\n"
    replace: "    block_I: int = 32,\n):\n"
