"""Debian's docker-registry on loopback."""

import subprocess
from contextlib import contextmanager

import requests
import yaml

from support.servers import daemon, free_port


@contextmanager
def registry(folder):
    address = f"127.0.0.1:{(port := free_port())}"
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": address},
    }
    folder.mkdir()
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    command = ["docker-registry", "serve", folder / "config.yml"]
    with daemon(command, port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        yield address


def tags_in(repository):
    address, _, name = repository.partition("/")
    return set(requests.get(f"http://{address}/v2/{name}/tags/list").json().get("tags") or ())
