why: It stands for a fork's change to a model.
edits:
  - file: vllm/model_executor/models/llama.py
    find: "\nclass LlamaMLP("
    replace: "\n# Patched.\nclass LlamaMLP("
