"""Obtains what the serving rehearsal needs: a base image, two repositories and a model."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from fetch.lib.download import download
from scripts.lib.repository import Repository

HERE = Path(__file__).parent
BASE = "localhost/imgbuild-debian:13"
VLLM = "vllm-0.28.0.tar.gz"
ONEDNN_TAG = "v3.7.2"
ONEDNN_SHA256 = "0cc51ca26c1af6a2bb1e71e378e7046f3ceb3e71791ee9d4e246d50f904a6ea6"
MADE_FROM = f"# Made from {VLLM} and oneDNN {ONEDNN_SHA256}.\n"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
MODEL_FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
HUB_CLIENT = "huggingface_hub==2.8.0"


def say(text: str) -> None:
    print(f"rehearse: {text}", file=sys.stderr)


def make_workspace(home: Path) -> Path:
    """Each step is skipped if an earlier run finished it."""
    workspace = home / "serve/workspace"
    pins = home / "serve/remotes/pins.yaml"
    subprocess.run([HERE.parents[1] / "debian-base", "13"], check=True)
    if not (pins.exists() and pins.read_text().startswith(MADE_FROM)):
        make_remotes(pins, home / "downloads")
    if not all((workspace / "model" / name).exists() for name in MODEL_FILES):
        download_model(workspace / "model")
    shutil.copytree(HERE / "versions", workspace / "versions", dirs_exist_ok=True)
    shutil.copy(pins, workspace / "versions")
    return workspace


def make_remotes(pins: Path, downloads: Path) -> None:
    say("putting vLLM and oneDNN into git")
    shutil.rmtree(pins.parent, ignore_errors=True)
    vllm = Repository(pins.parent / "vllm")
    vllm.unpack_sdist(download_vllm(downloads))
    vllm.commit("vLLM 0.28.0")
    onednn = Repository(pins.parent / "onednn")
    onednn.unpack_sdist(download_onednn(downloads))
    onednn.commit(f"oneDNN {ONEDNN_TAG}")
    onednn.git("tag", ONEDNN_TAG)
    source = {**vllm.pin(), "deps": {"onednn": onednn.pin()}}
    pins.write_text(MADE_FROM + yaml.safe_dump({"sources": {"vllm": source}}))


def download_vllm(downloads: Path) -> Path:
    rows = map(str.split, (HERE.parent / "downloads.txt").read_text().splitlines())
    return download(downloads, next(row[0] for row in rows if VLLM in row), "vllm", VLLM)


def download_onednn(downloads: Path) -> Path:
    """It runs the base image's apt, so that this machine need not be Debian."""
    script = (HERE / "onednn.sh").read_text()
    command = [
        "docker",
        "run",
        "--rm",
        "--pull=never",
        "--network=host",
        BASE,
        "bash",
        "-c",
        script,
    ]
    content = subprocess.check_output(command)
    found = hashlib.sha256(content).hexdigest()
    if found != ONEDNN_SHA256:
        sys.exit(f"rehearse: SHA-256 mismatch for oneDNN: expected {ONEDNN_SHA256}, got {found}")
    archive = downloads / found / "onednn.tar.xz"
    archive.parent.mkdir(parents=True, exist_ok=True)
    archive.write_bytes(content)
    return archive


def download_model(folder: Path) -> None:
    say(f"downloading {MODEL}")
    client = ["uv", "tool", "run", "--quiet", "--no-cache", "--from", HUB_CLIENT, "hf"]
    options = ["--quiet", "--revision", MODEL_REVISION, "--local-dir", str(folder)]
    command = [*client, "download", MODEL, *MODEL_FILES, *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
