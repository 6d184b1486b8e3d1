"""The tests pass on a machine with a GPU too."""


def hide_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr("imgbuild.verify.gpu._WAYS", ("--device=nvidia.com/gpu=absent",))
    monkeypatch.setattr("imgbuild.verify.host.SYS", tmp_path / "no-sys")
    monkeypatch.setattr("imgbuild.verify.host.NVIDIA_SMI", "absent-nvidia-smi")
