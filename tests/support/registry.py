"""Debian's docker-registry on loopback."""

import subprocess
import tempfile
from contextlib import contextmanager

import requests
import yaml

from support.servers import daemon, free_port


@contextmanager
def registry(folder):
    """Several may serve one folder at a time."""
    address = f"127.0.0.1:{(port := free_port())}"
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": address},
    }
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
        yaml.safe_dump(config, file)
        command = ["docker-registry", "serve", file.name]
        with daemon(command, port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            yield address


def tags_in(repository):
    address, _, name = repository.partition("/")
    return set(requests.get(f"http://{address}/v2/{name}/tags/list").json().get("tags") or ())


def digest_of(repository, tag):
    address, _, name = repository.partition("/")
    kinds = "application/vnd.docker.distribution.manifest.v2+json, "
    kinds += "application/vnd.oci.image.manifest.v1+json"
    answer = requests.head(f"http://{address}/v2/{name}/manifests/{tag}", headers={"Accept": kinds})
    return answer.headers["Docker-Content-Digest"]
