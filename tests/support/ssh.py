"""OpenSSH's server on loopback, as the way to an engine."""

import os
import shutil
import subprocess
from pathlib import Path

from support.selection import require
from support.servers import daemon, free_port


def reach_over_ssh(engine, folder, stack, monkeypatch):
    """The engine's host name, which the `ssh` on the PATH then knows, with the test's keys."""
    for need in ("root", "ssh", "/usr/sbin/sshd"):
        require(need)
    (folder := folder / "ssh").mkdir()
    for key in ("host", "user"):
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
        subprocess.run(command, check=True)
    port = free_port()
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\n"
        f"AuthorizedKeysFile {folder}/user.pub\n"
        f"StrictModes no\nUsePAM no\nPasswordAuthentication no\nPidFile none\n"
        "KexAlgorithms curve25519-sha256\n"  # The default is several times slower.
        f"SetEnv HOME={folder} DOCKER_HOST={engine.host} "
        f"PATH={Path(shutil.which('docker')).parent}:/usr/bin:/bin\n"
    )
    Path("/run/sshd").mkdir(exist_ok=True)
    stack.enter_context(daemon(["/usr/sbin/sshd", "-D", "-f", folder / "sshd_config"], port))

    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"HostName 127.0.0.1\nPort {port}\n"
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known\n"
    )
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
    (folder / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return "spark.localhost"
