"""Finds the process that listens on a port. With the host's network, it may be outside."""

import socket
from contextlib import suppress
from pathlib import Path

_LISTENING = "0A"
# As /proc writes them: any address, and 127.0.0.1, in IPv4 and in IPv6.
_REACHED_BY_LOOPBACK = {"0" * 8, "0100007F", "0" * 32, f"{'0' * 16}FFFF00000100007F"}


def require_free(port: int) -> None:
    with socket.socket() as client:
        client.settimeout(5)
        if client.connect_ex(("127.0.0.1", port)) == 0:
            raise _in_use(port)


def require_ours(port: int) -> None:
    """Raise if a process outside this container listens on the port, alone or beside ours."""
    listeners = _listeners(port)
    ours = set()
    for process in Path("/proc").glob("[0-9]*"):
        try:
            ours |= _open_files(process)
        except PermissionError:
            print(f"process {process.name} is another user's, so the port's owner is not checked")
            return
    if (listeners - ours) & _listeners(port):
        raise _in_use(port)


def _listeners(port: int) -> set[str]:
    tables = (table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists())
    rows = (line.split() for table in tables for line in table.read_text().splitlines()[1:])
    places = {f"{address}:{port:04X}" for address in _REACHED_BY_LOOPBACK}
    return {f"socket:[{row[9]}]" for row in rows if row[1] in places and row[3] == _LISTENING}


def _open_files(process: Path) -> set[str]:
    files = set()
    with suppress(FileNotFoundError, ProcessLookupError):  # Processes and their files come and go.
        if (process / "stat").read_text().rpartition(") ")[2].startswith("Z"):
            return set()
        for descriptor in (process / "fd").iterdir():
            with suppress(FileNotFoundError):
                files.add(str(descriptor.readlink()))
    return files


def _in_use(port: int) -> RuntimeError:
    return RuntimeError(
        f"port {port} is in use by a server that this gate did not start; "
        "stop that, or choose another 'port'"
    )
