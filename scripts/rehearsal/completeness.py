"""Holds an image's vLLM to the published wheel: completeness.py IMAGE WHEEL.

Prints what the image lacks, and fails unless each file has a known reason.
"""

import subprocess
import sys
from fnmatch import fnmatchcase
from zipfile import ZipFile

ACCOUNTED_FOR = {
    "vllm/vllm-rs": "the optional Rust front end, which needs about 600 crates",
    "vllm/_rust_tool_parser.*": "the Rust tool parser, which only MiniMax M3 uses",
    "vllm/vllm_flash_attn/_vllm_fa3_C.*": "FlashAttention 3 is only for Hopper",
    "vllm/_flashmla_*C.*": "FlashMLA has no kernels for sm_121",
    "vllm/_deepselect_C.*": "DeepSelect has no kernels for sm_121",
    "vllm/third_party/deep_gemm/_C.cpython-*": "built for the image's Python alone",
}
LIST = 'cd /opt/venv/lib/python*/site-packages && find vllm -type f ! -name "*.pyc"'


def main(image: str, wheel: str) -> None:
    command = ["docker", "run", "--rm", "--network=none", image, "sh", "-c", LIST]
    installed = set(subprocess.check_output(command, text=True).splitlines())
    published = {
        n for n in ZipFile(wheel).namelist() if n.startswith("vllm/") and not n.endswith("/")
    }
    reasons = {
        name: next(
            (why for pattern, why in ACCOUNTED_FOR.items() if fnmatchcase(name, pattern)), None
        )
        for name in sorted(published - installed)
    }
    print(
        f"The image has {len(published & installed)} of "
        f"the published wheel's {len(published)} files."
    )
    for name, why in reasons.items():
        print(f"  {name}: {why or 'MISSING'}")
    sys.exit(not all(reasons.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
