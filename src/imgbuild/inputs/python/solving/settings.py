"""The package indexes in the user's uv and pip settings."""

import configparser
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path

from imgbuild.core.display import redact
from imgbuild.core.files import can_write, user_folder

# Only uv's network settings are passed on, since the release decides what is resolved.
_TRANSPORT = re.compile("INDEX|HTTP|CACHE|TLS|CERT|KEYRING|INSECURE|FIND_LINKS|CONFIG")


def uv_environment() -> dict[str, str]:
    """Return uv's environment. It gets pip's index and certificates, if it has none of its own."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or _TRANSPORT.search(name)
    }
    in_env = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")
    if not (in_env or _uv_indexes()) and (index := _pip("index-url")):
        env["UV_DEFAULT_INDEX"] = index
    if bundle := certificates():
        env["SSL_CERT_FILE"] = bundle
    if "UV_CACHE_DIR" not in env and not can_write(
        user_folder("XDG_CACHE_HOME", "~/.cache") / "uv"
    ):
        env["UV_NO_CACHE"] = "1"
    return env | {"UV_NO_WRAP": "1", "UV_PYTHON_DOWNLOADS": "never"}


def certificates() -> str | None:
    return os.environ.get("SSL_CERT_FILE") or _pip("cert")


def index_urls() -> list[str]:
    """Return every index that the settings name, with its login."""
    env = uv_environment()
    names = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
    return [url for name in names for url in env.get(name, "").split()] + _uv_indexes()


def comparable_url(url: str) -> str:
    return redact(url).rstrip("/")


def _config_home() -> Path:
    return user_folder("XDG_CONFIG_HOME", "~/.config")


def _uv_indexes() -> list[str]:
    urls = []
    for path in (_config_home() / "uv/uv.toml", Path("/etc/uv/uv.toml")):
        with suppress(OSError, ValueError):
            config = tomllib.loads(path.read_text())
            urls += [config.get("index-url"), config.get("pip", {}).get("index-url")]
            urls += [index.get("url") for index in config.get("index", ())]
    return list(filter(None, urls))


def _pip(key: str) -> str | None:
    if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}"):
        return value
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", user_folder("HOME", "~") / ".pip/pip.conf"]
    files += [_config_home() / "pip/pip.conf", os.environ.get("PIP_CONFIG_FILE", "")]
    config = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):
        config.read(map(str, files))
    return config.get("install", key, fallback=None) or config.get("global", key, fallback=None)
