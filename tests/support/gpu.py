"""The tests pass on a machine with a GPU too."""

import json
import shutil
import subprocess

from support.workspace import STAND_INS

IS_VISIBLE = bool(shutil.which("nvidia-smi"))
"""Only for a user who is not root, since scripts/test otherwise hides it."""


def hide_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr("imgbuild.gating.gpu.access._WAYS", ("--device=nvidia.com/gpu=absent",))
    monkeypatch.setattr("imgbuild.gating.gpu.host.SYS", tmp_path / "no-sys")
    monkeypatch.setattr("imgbuild.gating.gpu.host.NVIDIA_SMI", "absent-nvidia-smi")


def install_driver(engine, folder):
    """Return a function that offers a private engine's containers a stand-in GPU, through CDI.

    They get `folder` as /driver, and may write to it.
    """
    folder.mkdir()
    library = folder / "libcuda.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", STAND_INS / "driver.c", "-o", library], check=True)
    (folder / "libnvidia-ml.so.1").symlink_to(library.name)
    (engine.home / "cdi").mkdir(exist_ok=True)

    def offer(*variables):
        mount = {"hostPath": str(folder), "containerPath": "/driver", "options": ["bind"]}
        edits = {"env": ["GPU=12 1 one", "LD_LIBRARY_PATH=/driver", *variables], "mounts": [mount]}
        devices = [{"name": "all", "containerEdits": edits}]
        spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}
        (engine.home / "cdi/gpu.json").write_text(json.dumps(spec))

    return offer
