"""Matrix products through cuBLAS agree with a float32 reference computed on the CPU."""

import torch

from gates.lib.probe import Image, compare

SIZE = 256


def check(image: Image) -> None:
    torch.manual_seed(0)
    left, right, added = (torch.randn(SIZE, SIZE).bfloat16() for _ in range(3))
    product = left.float() @ right.float()
    # bfloat16 keeps eight bits, and cuBLAS may round partial sums.
    tolerance = {"rtol": 0.02, "atol": 0.25}
    compare("mm", left.cuda() @ right.cuda(), product, **tolerance)
    # With a beta that is not zero, cuBLAS takes other kernels, which also read their output.
    result = torch.addmm(added.cuda(), left.cuda(), right.cuda(), beta=4)
    compare("addmm", result, 4 * added.float() + product, **tolerance)
