"""Triton compiles a kernel with its own ptxas, and the kernel gives the right numbers."""

import torch
import triton
import triton.language as tl

from gates.lib.probe import Image, compare

COLUMNS = 256


@triton.jit  # type: ignore[untyped-decorator]
def softmax(source: tl.tensor, target: tl.tensor, columns: tl.constexpr) -> None:
    offsets = tl.program_id(0) * columns + tl.arange(0, columns)
    row = tl.load(source + offsets)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + offsets, weights / tl.sum(weights, axis=0))


def check(image: Image) -> None:
    rows = torch.randn(16, COLUMNS, generator=torch.Generator().manual_seed(0))
    result = torch.zeros_like(rows).cuda()
    softmax[(len(rows),)](rows.cuda(), result, columns=COLUMNS)
    compare("softmax", result, rows.softmax(dim=1), rtol=1e-4, atol=1e-6)
