"""vLLM's own kernels agree with a float32 reference computed on the CPU.

`kernels` chooses among rms_norm, silu_and_mul, moe_sum, flash_attention and fp4_mm. The last exists
only as code for one architecture, so it is the surest sign of a build for the wrong one.
FlashAttention 2 is published as PTX for most GPUs, so it shows whether that was assembled.
"""

import importlib

import torch

from gates.lib.probe import Image, compare

# bfloat16 keeps eight bits, and the kernels round more than once.
BFLOAT16 = {"rtol": 0.02, "atol": 0.02}
FP4_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
FP4_BLOCK = 16
FP8_MAX = 448


def check(image: Image, kernels: list[str]) -> None:
    for module in ("vllm._C_stable_libtorch", "vllm._moe_C_stable_libtorch"):
        importlib.import_module(module)
    functions = (rms_norm, silu_and_mul, moe_sum, flash_attention, fp4_mm)
    known = {kernel.__name__: kernel for kernel in functions}
    torch.manual_seed(0)
    for name in kernels:
        known[name]()


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(*shape).bfloat16()


def _result(*shape: int) -> torch.Tensor:
    """Return a tensor of NaN, so that a kernel that writes nothing cannot pass."""
    return torch.full(shape, torch.nan, dtype=torch.bfloat16).cuda()


def rms_norm() -> None:
    rows = _random(32, 1024)
    weight = _random(1024)
    result = _result(32, 1024)
    epsilon = 1e-6
    torch.ops._C.rms_norm(result, rows.cuda(), weight.cuda(), epsilon)
    scale = (rows.float().square().mean(dim=1, keepdim=True) + epsilon).rsqrt()
    compare("rms_norm", result, rows.float() * scale * weight.float(), **BFLOAT16)


def silu_and_mul() -> None:
    rows = _random(32, 2048)
    result = _result(32, 1024)
    torch.ops._C.silu_and_mul(result, rows.cuda())
    gate, up = rows.float().chunk(2, dim=1)
    compare("silu_and_mul", result, gate * gate.sigmoid() * up, **BFLOAT16)


def moe_sum() -> None:
    experts = _random(32, 4, 1024)
    result = _result(32, 1024)
    torch.ops._moe_C.moe_sum(experts.cuda(), result)
    compare("moe_sum", result, experts.float().sum(dim=1), **BFLOAT16)


def flash_attention() -> None:
    attention = importlib.import_module("vllm.vllm_flash_attn")
    tokens, heads = 96, 4
    bounds = torch.tensor([0, tokens], dtype=torch.int32).cuda()
    # Each head size and each mask is a unit of its own.
    for size, causal in ((64, False), (128, True)):
        query, key, value = (_random(tokens, heads, size) for _ in range(3))
        result = _result(tokens, heads, size)
        attention.flash_attn_varlen_func(
            query.cuda(),
            key.cuda(),
            value.cuda(),
            max_seqlen_q=tokens,
            cu_seqlens_q=bounds,
            max_seqlen_k=tokens,
            cu_seqlens_k=bounds,
            causal=causal,
            out=result,
            fa_version=2,
        )
        by_head = (tensor.float().transpose(0, 1) for tensor in (query, key, value))
        expected = torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=causal)
        compare(f"flash_attention {size}", result, expected.transpose(0, 1), **BFLOAT16)


def fp4_mm() -> None:
    ops = importlib.import_module("vllm._custom_ops")
    left = _exact_in_fp4(128, 256)
    right = _exact_in_fp4(128, 256)
    # Every block's largest value is 6, so with this scale its own is the largest that FP8 holds.
    scale = torch.tensor(float(FP8_MAX)).cuda()
    a, a_scales = ops.scaled_fp4_quant(left.bfloat16().cuda(), scale)
    b, b_scales = ops.scaled_fp4_quant(right.bfloat16().cuda(), scale)
    result = ops.cutlass_scaled_fp4_mm(a, b, a_scales, b_scales, 1 / scale**2, torch.bfloat16)
    compare("fp4_mm", result, left @ right.T, rtol=0.02, atol=0.5)


def _exact_in_fp4(rows: int, columns: int) -> torch.Tensor:
    """Return values that quantising does not change, so that the reference needs no quantiser."""
    values = torch.tensor(FP4_VALUES)[torch.randint(len(FP4_VALUES), (rows, columns))]
    values[:, ::FP4_BLOCK] = FP4_VALUES[-1]
    return values * (2 * torch.randint(2, (rows, columns)) - 1)
