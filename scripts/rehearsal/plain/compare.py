"""Compares the vLLM files of two images: compare.py IMAGE PLAIN-IMAGE. Fails if any differs."""

import subprocess
import sys

# An installer writes the RECORD and the bytecode, so they are no part of the comparison.
HASH = (
    "cd /opt/venv/lib/python*/site-packages && "
    'find vllm vllm-*.dist-info -type f ! -name "*.pyc" ! -name RECORD -exec sha256sum {} +'
)


def hashes(image: str) -> dict[str, str]:
    command = ["docker", "run", "--rm", "--network=none", image, "sh", "-c", HASH]
    lines = subprocess.check_output(command, text=True).splitlines()
    return {line[66:]: line[:64] for line in lines}


def main(image: str, plain: str) -> None:
    ours = hashes(image)
    theirs = hashes(plain)
    differing = sorted(n for n in ours.keys() | theirs.keys() if ours.get(n) != theirs.get(n))
    print(
        f"{len(differing)} files differ from the {len(theirs)} of the wheel that was built plainly."
    )
    for name in differing:
        print(f"  {name}")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main(*sys.argv[1:])
