"""The key `toolchain.cuda`: the CUDA toolkit, made from NVIDIA's wheels."""

from collections.abc import Mapping

from imgbuild.recipe.environment import laid_over

HOME = "/usr/local/cuda"
FIRST_MAJOR = 13  # Earlier wheels have no nvcc.

_COMPILER = ("nvcc", "nvvm", "crt", "cccl", "culibos", "profiler", "nvml", "nvtx", "cupti")
_LIBRARIES = (
    "cudart",
    "nvrtc",
    "nvjitlink",
    "cublas",
    "cufft",
    "cufile",
    "curand",
    "cusolver",
    "cusparse",
)

FOR_COMPILING = {
    "CUDA_HOME": HOME,
    "PATH": f"{HOME}/bin:$PATH",
    "LIBRARY_PATH": f"{HOME}/lib64/stubs",
}
# Without the last two, NVIDIA's container runtime gives a container no driver.
FOR_THE_IMAGE = FOR_COMPILING | {
    "NVIDIA_VISIBLE_DEVICES": "all",
    "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
}


def requirements(version: str) -> list[str]:
    """Return the requirements of a toolkit.

    JIT compilers list a cubin's kernels with cuobjdump, which has a wheel only from CUDA 13.2 on.
    """
    parts = ",".join(sorted(_COMPILER + _LIBRARIES))
    return [f"cuda-toolkit[{parts}]=={version}.*", "nvidia-cuda-cuobjdump"]


def below(env: Mapping[str, str], toolkit: Mapping[str, str]) -> dict[str, str]:
    """Return a release's variables over those of the toolkit, which a `$PATH` then stands for."""
    shared = {name: value for name, value in env.items() if name in toolkit}
    return {**toolkit, **env, **laid_over(shared, toolkit)}
