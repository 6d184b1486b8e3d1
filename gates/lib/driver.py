"""The CUDA driver through ctypes, which needs no toolkit.

Run alone, it describes the GPU. With --use, it uses the GPU and reports on its memory instead.
"""

import ctypes
import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_INTEGRATED = 18  # The numbers of three device attributes.
_MAJOR = 75
_MINOR = 76


class DriverError(RuntimeError):
    pass


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.device = self.number("cuDeviceGet", 0)

    def call(self, function: str, *arguments: Any) -> None:
        if code := getattr(self.library, function)(*arguments):
            text = ctypes.c_char_p()
            self.library.cuGetErrorString(code, ctypes.byref(text))
            raise DriverError(f"{(text.value or b'unknown error').decode()} (CUDA error {code})")

    def number(self, function: str, *arguments: Any) -> int:
        value = ctypes.c_int()
        self.call(function, ctypes.byref(value), *arguments)
        return value.value

    def describe(self) -> dict[str, str]:
        name = ctypes.create_string_buffer(256)
        uuid = ctypes.create_string_buffer(16)
        self.call("cuDeviceGetName", name, len(name), self.device)
        self.call("cuDeviceGetUuid", uuid, self.device)
        major = self.number("cuDeviceGetAttribute", _MAJOR, self.device)
        minor = self.number("cuDeviceGetAttribute", _MINOR, self.device)
        return {
            "name": name.value.decode(),
            "uuid": uuid.raw.hex(),
            "capability": f"{major}.{minor}",
            "driver": self.version(),
        }

    def version(self) -> str:
        """Return the kernel driver's version, and libcuda's if it differs, as with cuda-compat."""
        number = self.number("cuDriverGetVersion")
        cuda = f"CUDA {number // 1000}.{number % 1000 // 10}"
        kernel = kernel_driver()
        library = re.search(r"libcuda\.so\.(\d+\.[\d.]+)", Path("/proc/self/maps").read_text())
        if library and library[1] != kernel:
            return f"{kernel} ({cuda} through libcuda {library[1]})"
        return f"{kernel} ({cuda})"

    def open_context(self) -> None:
        context = ctypes.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self.device)
        self.call("cuCtxSetCurrent", context)

    def allocate(self) -> str:
        """Allocate in a new context, and return the free and the total memory."""
        self.open_context()
        self.call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(1 << 20))
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        kind = "shared" if self.number("cuDeviceGetAttribute", _INTEGRATED, self.device) else "own"
        return f"GPU memory: {free.value} {total.value} {kind}"

    def load(self, code: bytes) -> None:
        module = ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), code)
        self.call("cuModuleUnload", module)


def kernel_driver() -> str:
    with suppress(OSError):
        return Path("/sys/module/nvidia/version").read_text().strip()
    with suppress(OSError):  # WSL and gVisor show no module. NVML always comes from the host.
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        version = ctypes.create_string_buffer(80)
        if not (nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version))):
            return version.value.decode()
    return "unknown"


def report() -> str:
    """Return the GPU's and the system's memory, in the form of build/lib/host/driver.sh."""
    try:
        gpu = Driver().allocate()
    except (DriverError, AttributeError) as error:  # The second is for a function that it lacks.
        gpu = str(error)
    return f"{gpu}\n{Path('/proc/meminfo').read_text()}"


if __name__ == "__main__":
    print(report() if "--use" in sys.argv else json.dumps(Driver().describe()))
