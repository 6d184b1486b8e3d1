"""The image's command can start."""

import shutil
import subprocess
import sys

import pytest

from support import engines
from support.workspace import PROJECT

NVIDIA = '#!/bin/bash\nfor part in /none/*; do source "$part"; done\nexec "$@"\n'
SCRIPTS = {
    "serve": "#!/bin/sh\ntouch ran\n",
    "no-interpreter": "#!/opt/gone/python\n",
    "windows": "#!/bin/sh\r\n",
    "through-env": "#!/usr/bin/env -S absent -u\n",
    "no-line": "echo hello\n",
    "loop": "#!./loop\n",
    "wrapper": '#!/usr/bin/env bash\necho banner\nexec "${@:-bash}"\n',
    "nvidia_entrypoint.sh": NVIDIA,
    "activates": NVIDIA,
    "prepends": '#!/bin/sh\nset -- ./serve "$@"\nexec "$@"\n',
    "takes-options": '#!/bin/sh\nexec ./serve "$@"\n',
}


@pytest.fixture
def starts(tmp_path):
    for name, text in SCRIPTS.items():
        (tmp_path / name).write_bytes(text.encode())
        (tmp_path / name).chmod(0o755)
    (tmp_path / "plain").write_text(SCRIPTS["serve"])
    (tmp_path / "package").mkdir()
    (tmp_path / "bin").mkdir()
    for module in ("package", "package.cli"):
        script = f"import sys\nfrom {module} import main\nsys.argv[0] = ''\nsys.exit(main())\n"
        (tmp_path / "bin" / module).write_text(script)
    (tmp_path / "package/__init__.py").write_text("raise SystemExit('no GPU')")
    (tmp_path / "package/server.py").touch()

    def check(command):
        words = command.replace("PYTHON", sys.executable).split()
        script = ["bash", PROJECT / "gates/lib/entrypoint.sh", tmp_path, *words]
        done = subprocess.run(script, capture_output=True, text=True, check=False)
        assert not (tmp_path / "ran").exists()
        return done.returncode, done.stdout

    return check


@pytest.mark.parametrize(
    "command",
    [
        "./serve --port 1",
        "bash",
        "sh plain",
        "env A=1 ./serve",
        "./wrapper",
        "./wrapper ./serve",
        "./wrapper ./no-line",
        "./activates absent",
        "./prepends absent",
        "./takes-options absent",
        "PYTHON -m package.server",
        "PYTHON ./bin/package",
    ],
)
def test_a_sound_command_passes_without_being_run(starts, command):
    status, output = starts(command)
    assert (status, output.split()[1:]) == (0, ["can", "start"])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("./plain", "./plain is not executable: its mode is 644"),
        ("absent", "'absent' is not on the PATH"),
        ("./package", "'./package' is not a file"),
        ("./no-interpreter", "'/opt/gone/python' is not a file"),
        ("./windows", "$'/bin/sh\\r' is not a file"),
        ("./through-env", "'absent' is not on the PATH"),
        ("./no-line", "./no-line is no program"),
        ("./loop", "./loop is its own interpreter"),
        ("./wrapper ./plain", "./plain is not executable"),
        ("./nvidia_entrypoint.sh absent", "'absent' is not on the PATH"),
        ("bash -e gone.sh", "the script gone.sh cannot be read"),
        ("PYTHON -u gone.py", "the script gone.py cannot be read"),
        ("PYTHON -m package.sever", "has no module package.sever"),
        ("PYTHON ./bin/package.cli", "needs the module package.cli"),
        ("PYTHON -m package", "has no module package"),
    ],
)
def test_a_command_that_cannot_start_is_refused(starts, command, cause):
    status, output = starts(command)
    assert status == 1 and cause in output


def test_a_program_that_cannot_be_loaded_is_refused(starts, tmp_path):
    program = tmp_path / "true"
    shutil.copy("/bin/true", program)
    sound = program.read_bytes()
    for cause, content in {
        "libC.so.6 => not found": sound.replace(b"libc.so.6", b"libC.so.6"),
        "needs the loader": sound.replace(b"/ld-linux", b"/ld-other", 1),
        "another kind of processor": sound[:18] + b"\xf3\0" + sound[20:],
    }.items():
        program.write_bytes(content)
        assert cause in starts("./true")[1]


@pytest.mark.parametrize("base", [engines.SHELL_BASE, engines.PYTHON_BASE])
def test_an_entry_point_that_is_not_executable_gets_no_tag(ws, docker, base):
    script = ws.write("versions/serve.sh", "#!/bin/sh\n")
    ws.release(base=base, files={"/opt/serve.sh": "serve.sh"}, entrypoint=["/opt/serve.sh"])
    assert "its mode is 644" in ws.build(code=1).gates["entrypoint"]["detail"]
    script.chmod(0o755)
    assert ws.build().gates["entrypoint"]["detail"] == "/opt/serve.sh can start"
