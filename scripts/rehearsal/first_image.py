"""Checks the image of `rehearse --reuse`, and prints its figures: first_image.py IMAGE."""

import subprocess
import sys

COMPILE_A_MODULE = (
    "from flashinfer.jit.norm import gen_norm_module as norm\n"
    "assert not norm().is_aot\n"
    "print('FlashInfer compiled and loaded', norm().build_and_load())"
)


def main(image: str) -> None:
    run = [
        "docker",
        "run",
        "--rm",
        "--network=none",
        "--env=FLASHINFER_CUDA_ARCH_LIST=12.1a",
        image,
    ]
    size = subprocess.check_output([*run, "du", "--summarize", "--one-file-system", "--bytes", "/"])
    print(f"The image's files have {int(size.split()[0]) / 1e9:.2f} GB.", flush=True)
    subprocess.run([*run, "python", "-c", COMPILE_A_MODULE], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
