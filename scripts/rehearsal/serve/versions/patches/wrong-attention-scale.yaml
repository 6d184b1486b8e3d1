why: A deliberate bug. The server still starts and answers, so only the answers can show it.
edits:
  - file: vllm/model_executor/models/llama.py
    find: self.scaling = self.head_dim**-0.5
    replace: self.scaling = self.head_dim**0.5
