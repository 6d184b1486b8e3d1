why: The fork's NVFP4 draft head refuses any capability but 12.0, and a GB10 is 12.1.
edits:
  - file: vllm/models/glm5next/nvidia/mtp_draft_head.py
    find: "if (major, minor) != (12, 0):"
    replace: "if major != 12:"
