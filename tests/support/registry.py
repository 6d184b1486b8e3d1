"""Debian's docker-registry on loopback."""

import json
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from hashlib import sha256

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
    """Without the records of results and history."""
    tags = requests.get(_url(repository, "tags", "list")).json().get("tags") or ()
    return {tag for tag in tags if not tag.startswith("imgbuild-")}


def digest_of(repository, tag):
    return _manifest(repository, tag).headers["Docker-Content-Digest"]


def manifest_of(repository, tag):
    return _manifest(repository, tag).json()


def _manifest(repository, tag):
    kinds = "application/vnd.docker.distribution.manifest.v2+json, "
    kinds += "application/vnd.oci.image.manifest.v1+json"
    return requests.get(_url(repository, "manifests", tag), headers={"Accept": kinds})


def publish_for_platforms(repository, tag, architectures):
    """The digest of an index with an image's files under the name of each architecture.

    They all run here, and each has its architecture in the variable FOR."""
    manifest = manifest_of(repository, tag)
    config = requests.get(_url(repository, "blobs", manifest["config"]["digest"])).json()
    entries = []
    for architecture in architectures:
        settings = {"architecture": architecture, "config": {"Env": [f"FOR={architecture}"]}}
        own = manifest["config"] | _put(repository, "blobs", config | settings)
        entry = _put(repository, "manifests", manifest | {"config": own})
        platform = {"os": "linux", "architecture": architecture}
        entries.append(entry | {"mediaType": manifest["mediaType"], "platform": platform})
    kind = "application/vnd.docker.distribution.manifest.list.v2+json"
    index = {"schemaVersion": 2, "mediaType": kind, "manifests": entries}
    return _put(repository, "manifests", index)["digest"]


def publish_saved(archive, repository, tag):
    """Publish what `docker save` wrote. A push would gzip it, and every pull unpack it again."""
    with tarfile.open(archive) as saved:

        def blob(descriptor):
            return saved.extractfile("blobs/" + descriptor["digest"].replace(":", "/"))

        [entry] = json.load(saved.extractfile("index.json"))["manifests"]
        manifest = json.load(blob(entry))
        for descriptor in (manifest["config"], *manifest["layers"]):
            _upload(repository, descriptor["digest"], blob(descriptor).read())
    _put(repository, "manifests", manifest, tag)


def _put(repository, kind, document, tag=None):
    content = json.dumps(document).encode()
    digest = f"sha256:{sha256(content).hexdigest()}"
    if kind == "blobs":
        _upload(repository, digest, content)
    else:
        url, headers = (
            _url(repository, kind, tag or digest),
            {"Content-Type": document["mediaType"]},
        )
        requests.put(url, content, headers=headers).raise_for_status()
    return {"digest": digest, "size": len(content)}


def _upload(repository, digest, content):
    upload = requests.post(_url(repository, "blobs", "uploads/")).headers["Location"]
    requests.put(f"{upload}&digest={digest}", content).raise_for_status()


def _url(repository, kind, name):
    address, _, path = repository.partition("/")
    return f"http://{address}/v2/{path}/{kind}/{name}"
