# How to tell that a tree has the fault of each built-in fix. A fix that is not applied is an error
# while its test holds. These tests have no revisions: they also judge locks that keep an earlier one.
#
#   files   Patterns, in which * also matches /. Their text is searched as one, without # comments.
#   has     A regular expression for the code at fault, wide enough to outlast a rewording.
#           Without it, every tree is taken to have that code.
#   unless  Regular expressions for the known ways to fix it.
#   arch    A regular expression for the start of each `cuda_arch` that has the fault.

images/vllm-gb10/patches/keep-sm121-target.yaml:
  effect: a build for 12.1a is reduced to 12.0
  arch: '12\.1'
  files: [CMakeLists.txt, cmake/*.cmake]
  unless: ['VERSION_GREATER_EQUAL 13\.0\)\s*set\(CUDA_SUPPORTED_ARCHS\s+"[^"]*12\.1']

images/vllm-gb10/patches/topk-fallback.yaml:
  effect: &topk persistent top-k fails on this GPU at long context
  arch: '12\.'
  files: [vllm/model_executor/*.py]
  has: &topk_call '\.persistent_topk\b'
  unless:
    - 'use_persistent_topk = False\b'
    - 'use_persistent_topk = (?:(?! = |:\n).)*(has_room|not \S*capability_family\(120\))'
    - &topk_guard '\bif (?:(?!:\n).)*(has_room|not \S*capability_family\(120\))(?:(?!:\n).)*:\s+return "persistent"'

images/vllm-gb10/patches/indexer-topk-fallback.yaml:
  effect: *topk
  arch: '12\.'
  files: [vllm/*/indexer_topk.py]
  has: *topk_call
  unless: [*topk_guard]

images/vllm-gb10/patches/no-fused-norm-over-ipc.yaml:
  effect: a fused norm over CUDA IPC breaks tensor parallelism across nodes
  files: [vllm/model*minimax*.py]
  has: minimax_allreduce_rms_qk

images/vllm-gb10/patches/b12x-sparse-mla.yaml:
  effect: the B12X backend is never chosen
  files: [vllm/v1/attention/backends/registry.py, vllm/platforms/cuda.py]
  has: '\bB12X ='
  unless: ['AttentionBackendEnum\.B12X']

images/vllm-gb10/patches/draft-head-on-sm121.yaml:
  effect: the NVFP4 draft head refuses a GB10
  arch: '12\.1'
  files: [vllm/*/mtp_draft_head.py]
  has: capability
  unless: ['major != 12:', '\bin [(\[{]\(12, 0\), \(12, 1\)', 'capability_family\(120\)']

images/vllm-gb10/patches/cast-checkpoint-scalars.yaml:
  effect: restoring a checkpoint fails under concurrent MTP
  files: [vllm/*/boundary_checkpoint.py]
  has: 'def \w*restore\w*\((?:(?!\n[@\w]).)*(block|slot)\w*\.to\('
  unless: ['do_not_specialize=.(.block., .slot.|.slot., .block.)[^@]*def \w*restore']

images/sglang-gb10/patches/tiles-for-gb10.yaml:
  effect: the sparse attention kernel asks for more shared memory than a GB10 has
  files: ["*/tilelang_kernel.py"]
  unless:
    - 'kernel_v1\([^)]*block_I\D*32,\s*num_stages\D*1,\s*threads\D*128\b.*def \w*kernel_v2\([^)]*block_I\D*32\b'
