"""The manual's example of a new kind of input, added to a copy of the program."""

import hashlib
import os
import re
import shutil

from support.workspace import PROJECT


def test_a_new_kind_of_input_is_one_folder_and_one_line(ws, server, tmp_path):
    manual = (PROJECT / "docs/explanation/architecture.md").read_text()
    line, module = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    package = shutil.copytree(PROJECT / "src/imgbuild", tmp_path / "copy/imgbuild")
    (package / "library").symlink_to(PROJECT)
    (package / "inputs/models").mkdir()
    (package / "inputs/models/kind.py").write_text(module)
    release = package / "recipe/release.py"
    release.write_text(release.read_text().replace("    workdir: ", f"    {line}    workdir: "))

    def run(*arguments):
        started = ws.start(*arguments, env=os.environ | {"PYTHONPATH": str(package.parent)})
        output = started.communicate()
        assert started.returncode == 0, output

    ws.release(models={"tiny": server.add("tiny.gguf", b"weights")})
    run("lock", "r1", "--update", "models")
    sha256 = hashlib.sha256(b"weights").hexdigest()
    assert ws.lock()["files"]["/models/tiny"]["sha256"] == sha256
    run("render", "r1", "--locked", "--offline", "-o", tmp_path / "out")
    places = (tmp_path / "out/inputs/files.downloads.places").read_text()
    assert places == f"{sha256} 644 /models/tiny\n"
