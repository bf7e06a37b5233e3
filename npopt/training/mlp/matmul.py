"""Matrix products on the widest kernels that the processor has.

On AMD processors, torch's usual library (MKL) leaves AVX-512 unused, while oneDNN uses it. The only switch
that sends torch to oneDNN is the one that permits bfloat16. Without AMX hardware oneDNN declines the offer
and computes in full float32, and that is confirmed here before the switch is ever used.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

# oneDNN takes longer to set up, so it saves little or nothing on small matrices and short products.
LEAST_WEIGHTS, LEAST_WORK = 4096, 1_500_000


def _through_onednn(operation: Callable[..., Tensor], *operands: Tensor, **options: Tensor) -> Tensor:
    switch = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, switch.fp32_precision = switch.fp32_precision, "bf16"
    try:
        return operation(*operands, **options)
    finally:
        switch.fp32_precision = before


@cache
def _onednn_is_better() -> bool:
    processor = torch.cpu.get_capabilities()
    if "AMD" not in processor.get("cpu_name", "") or not processor.get("avx512_f") or processor.get("amx_bf16"):
        return False
    # bfloat16 would round this to 1.
    operand = torch.full((4, 128, 128), 1 + 2**-10)
    return bool((_through_onednn(torch.bmm, operand, torch.ones_like(operand)) == 128 + 2**-3).all())


def fastest(operation: Callable[..., Tensor], matrix: Tensor, rows: int) -> Callable[..., Tensor]:
    """`operation`, on the kernels that best multiply this matrix (or stack of them) with that many rows."""
    inputs, outputs = matrix.shape[-2:]
    large = min(inputs, outputs) > 1 and inputs * outputs >= LEAST_WEIGHTS and matrix.numel() * rows >= LEAST_WORK
    return partial(_through_onednn, operation) if large and matrix.is_cpu and _onednn_is_better() else operation
