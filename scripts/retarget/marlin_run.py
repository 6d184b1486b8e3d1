"""One process's measurements, as JSON: marlin_run.py LIBRARY, or marlin_run.py OBJECT."""

import hashlib
import itertools
import json
import os
import sys
import time
from pathlib import Path

from gates.lib.driver import Driver
from imgbuild.cuda import fatbin

SCHEMAS = {
    "marlin_gemm": "(Tensor a, Tensor? c, Tensor b, Tensor? bias, Tensor scales, Tensor? scale, "
    "Tensor? zeros, Tensor workspace, int b_type, SymInt m, SymInt n, SymInt k, "
    "bool atomic_add, bool fp32_reduce, bool float_zeros) -> Tensor",
    "gptq_marlin_repack": "(Tensor b, SymInt k, SymInt n, int bits) -> Tensor",
}
UINT4_BIAS_8 = 4 << 8 | 8 << 17 | 1 << 50  # The ID of vLLM's ScalarType.
K = 4096
N = 4096
ROWS = (1, 8, 16, 32, 48, 64, 512)
GROUP_SIZES = (32, 64, 128, K)
TOLERANCE = 0.005


def load(path: Path) -> dict[str, object]:
    """Time the driver's load of every kernel in an object."""
    os.environ["CUDA_MODULE_LOADING"] = "EAGER"
    driver = Driver()
    driver.open_context()
    with path.open("rb") as file:
        (unit,) = fatbin.units(file)
        file.seek(unit.offset)
        code = file.read(unit.size)
    start = time.perf_counter()
    driver.load(code)
    seconds = time.perf_counter() - start
    return {"load": seconds, "targets": " ".join(unit.targets()), "size": unit.size}


def multiply(library: Path) -> dict[str, object]:
    import torch

    for name, schema in SCHEMAS.items():
        torch.library.define(f"_C::{name}", schema)
    torch.ops.load_library(library)
    torch.manual_seed(0)
    weights = torch.randint(16, (K, N), dtype=torch.int32).cuda()
    packed = sum(weights[index::8] << 4 * index for index in range(8))
    packed = torch.ops._C.gptq_marlin_repack(packed, K, N, 4)
    workspace = torch.zeros(1024, dtype=torch.int32).cuda()

    digest = hashlib.sha256()
    times = []
    errors = []
    for rows, group_size in itertools.product(ROWS, GROUP_SIZES):
        left = torch.randn(rows, K).half().cuda()
        # One scale for all columns of a group, so that Marlin's order of columns does not matter.
        scales = (torch.rand(K // group_size, 1) / 50 + 0.01).half().repeat(1, N).cuda()
        operands = (left, None, packed, None, scales, None, None, workspace)
        start = time.perf_counter()
        product = torch.ops._C.marlin_gemm(*operands, UINT4_BIAS_8, rows, N, K, False, True, False)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        expected = left.float() @ ((weights - 8) * scales.float().repeat_interleave(group_size, 0))
        errors.append(((product - expected).abs().max() / expected.abs().max()).item())
        digest.update(product.cpu().numpy().tobytes())
    if not all(error < TOLERANCE for error in errors):
        sys.exit(f"error: the products differ from the float32 reference: {errors}")
    return {"first product": times[0], "error": max(errors), "digest": digest.hexdigest()}


if __name__ == "__main__":
    path = Path(sys.argv[1])
    print(json.dumps(load(path) if path.suffix == ".o" else multiply(path)))
