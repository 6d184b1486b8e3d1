"""Repositories for the projects that vLLM's CMake clones, none of which is on a registry.

CUTLASS's headers are real, and so is the Python that vLLM's published wheel carries. The native
code of the others is the few lines in stand-ins/, with an empty kernel for each CUDA file.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from zipfile import ZipFile

from scripts.lib.repository import Repository

OURS = Path(__file__).parent / "stand-ins"
VENDORED = "vllm/third_party"
QUTLASS_KERNELS = [
    "gemm",
    "gemm_ada",
    *(f"fused_quantize_{kind}{gpu}" for kind in ("mx", "nv") for gpu in ("", "_sm100")),
]
KERNELS = {
    "flashkda": ["csrc/smxx/fwd_launch.cu"],
    "qutlass": [f"qutlass/csrc/{name}.cu" for name in QUTLASS_KERNELS],
    "vllm-flash-attn": ["csrc/fa2.cu"],
}
NAMES = ["cutlass", "triton_kernels", "deepgemm", "deepselect", "flashmla", "fmha_sm100", "tml_fa4"]


def undo(installed: bytes, original: bytes) -> Callable[[bytes], bytes]:
    """Take back a rewrite that vLLM's CMake makes, so that it has to make it again."""
    return lambda content: content.replace(installed, original)


def cutlass_revisions(folder: Path, wheel: ZipFile) -> tuple[str, str]:
    """Two commits of one repository, for the submodules: the headers that each consumer ships."""
    cutlass = Repository(folder / "cutlass-revisions")
    headers = f"{VENDORED}/deep_gemm/include"
    cutlass.copy(wheel, {f"{headers}/{name}/": f"include/{name}/" for name in ("cute", "cutlass")})
    first = cutlass.commit("CUTLASS as DeepGEMM has it")
    shutil.rmtree(cutlass.path / "include")
    cutlass.copy(wheel, {f"{VENDORED}/fmha_sm100/cutlass/": ""})
    return first, cutlass.commit("CUTLASS as MSA has it")


def make(folder: Path, wheel: ZipFile, cutlass: tuple[ZipFile, str]) -> dict[str, Repository]:
    """Write the repositories, by FetchContent name. `cutlass` is a wheel and a folder in it."""
    repos = {name: Repository(folder / name) for name in (*NAMES, *KERNELS)}
    older, newer = (("../cutlass-revisions", commit) for commit in cutlass_revisions(folder, wheel))

    headers, data = cutlass
    repos["cutlass"].copy(headers, {f"{data}/{n}/": f"{n}/" for n in ("include", "tools/util")})
    repos["triton_kernels"].copy(
        wheel, {f"{VENDORED}/triton_kernels/": "python/triton_kernels/triton_kernels/"}
    )
    repos["deepgemm"].copy(wheel, {f"{VENDORED}/deep_gemm/": "deep_gemm/"})
    for name in ("cute", "cutlass"):
        shutil.rmtree(folder / "deepgemm/deep_gemm/include" / name)
    repos["deepgemm"].submodules["third-party/cutlass"] = older
    repos["fmha_sm100"].copy(wheel, {f"{VENDORED}/fmha_sm100/": "python/fmha_sm100/"})
    shutil.rmtree(folder / "fmha_sm100/python/fmha_sm100/cutlass")
    repos["fmha_sm100"].submodules["python/fmha_sm100/cutlass"] = newer
    repos["flashkda"].submodules["cutlass"] = older
    repos["flashmla"].copy(
        wheel,
        {f"{VENDORED}/flashmla/flash_mla_interface.py": "flash_mla/flash_mla_interface.py"},
        undo(b"import vllm._flashmla_C\n", b""),
    )
    repos["tml_fa4"].copy(
        wheel,
        {f"{VENDORED}/tml_fa4/": "flash_attn/cute/"},
        undo(b"vllm.third_party.tml_fa4", b"flash_attn.cute"),
    )
    attention = repos["vllm-flash-attn"]
    attention.copy(
        wheel, {f"vllm/vllm_flash_attn/{n}/": f"vllm_flash_attn/{n}/" for n in ("layers", "ops")}
    )
    attention.copy(
        wheel,
        {"vllm/vllm_flash_attn/cute/": "flash_attn/cute/"},
        undo(b"vllm.vllm_flash_attn.cute", b"flash_attn.cute"),
    )
    attention.submodules["csrc/cutlass"] = newer
    # The image definition skips the two ROCm submodules. If it did not, these would stop it.
    for path in ("csrc/composable_kernel", "third_party/aiter"):
        attention.submodules[path] = ("../no-such-repository", older[1])

    for name, repo in repos.items():
        if (OURS / name).exists():
            shutil.copytree(OURS / name, repo.path, dirs_exist_ok=True)
        for kernel in KERNELS.get(name, []):
            repo.write(kernel, f"__global__ void {Path(kernel).stem}() {{}}\n".encode())
        repo.commit(f"Stand in for {name}")
    return repos
