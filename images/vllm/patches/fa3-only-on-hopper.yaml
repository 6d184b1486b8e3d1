why: FlashAttention 3 is about half of the compile, and vLLM uses it only on Hopper.
targets_only: true
edits:
  # Not at the line that adds the extension, which forks and users' own patches change.
  - file: setup.py
    find: "\npackage_data = {\n"
    replace: |

      if "9.0" not in (os.getenv("TORCH_CUDA_ARCH_LIST") or "9.0"):
          # FlashAttention 3 runs only on Hopper, and vLLM imports it inside `try`.
          ext_modules = [e for e in ext_modules if not e.name.endswith("._vllm_fa3_C")]

      package_data = {
