"""The tests pass on a machine with a GPU too."""

import shutil

IS_VISIBLE = bool(shutil.which("nvidia-smi"))
"""Only for a user who is not root, since scripts/test otherwise hides it."""


def hide_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr("imgbuild.gating.gpu.access._WAYS", ("--device=nvidia.com/gpu=absent",))
    monkeypatch.setattr("imgbuild.gating.gpu.host.SYS", tmp_path / "no-sys")
    monkeypatch.setattr("imgbuild.gating.gpu.host.NVIDIA_SMI", "absent-nvidia-smi")
