"""A real Rust toolchain in the form of its standalone installer, and small crates."""

import fcntl
import hashlib
import platform
import subprocess

from support.engines import CACHE, OUTSIDE
from support.index import sdist

VERSION = "1.96.0"


def installer():
    """Rust's own build, as conda-forge has it, packed into its components again."""
    path = CACHE / f"rust-{VERSION}.tar"
    with (CACHE / "rust.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            _make(path)
    return path


def _make(path):
    prefix = CACHE / "rust"
    target = f"{platform.machine()}-unknown-linux-gnu"
    if not (prefix / "bin/rustc").exists():
        packages = [f"rust={VERSION}", f"rust-std-{target}={VERSION}"]
        options = ["--quiet", "--yes", "--no-deps", "--prefix", prefix, "--channel=conda-forge"]
        subprocess.run(["micromamba", "create", *options, *packages], env=OUTSIDE, check=True)
    components = {
        "rustc": ["bin/rustc", *(f"lib/{file.name}" for file in prefix.glob("lib/lib*.so*"))],
        "cargo": ["bin/cargo"],
        f"rust-std-{target}": [f"lib/rustlib/{target}"],
    }
    partial = path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    for component, paths in components.items():
        rename = f"--transform=s|^|rust/{component}/|S"
        subprocess.run(["tar", "--append", "-f", partial, rename, "-C", prefix, *paths], check=True)
    partial.rename(path)


def crate(name, version, code):
    """Its file's content and checksum."""
    manifest = f'[package]\nname = "{name}"\nversion = "{version}"\nedition = "2021"\n'
    content = sdist(name, version, {"Cargo.toml": manifest, "src/lib.rs": code})[1]
    return content, hashlib.sha256(content).hexdigest()
