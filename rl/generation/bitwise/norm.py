"""RMSNorm whose order of summation depends on the width alone.

vLLM's fused norm picks its thread count, and so that order, by the number of tokens.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_ELEMENTS_PER_PROGRAM = 1024


@triton.jit(do_not_specialize=["height"])
def _norm(
    x: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    output: tl.tensor,
    total: tl.tensor,
    height: tl.tensor,
    epsilon: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    offsets, inside = rows * WIDTH + columns, (rows < height) & (columns < WIDTH)
    values = tl.load(x + offsets, inside, 0.0).to(tl.float32)
    if residual is not None:
        values += tl.load(residual + offsets, inside, 0.0).to(tl.float32)
        rounded = values.to(total.dtype.element_ty)
        tl.store(total + offsets, rounded, inside)
        values = rounded.to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, axis=1, keep_dims=True) / WIDTH + epsilon)
    gain = tl.load(weight + columns, columns < WIDTH).to(tl.float32)
    tl.store(output + offsets, values * scale * gain, inside)


def norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """Over the last dimension."""
    return _launch(x, None, None, weight, epsilon)


def add_norm(x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """The norm of the sum, and the sum."""
    total = torch.empty_like(x, memory_format=torch.contiguous_format)
    return _launch(x, residual.contiguous(), total, weight, epsilon), total


def _launch(
    x: Tensor, residual: Tensor | None, total: Tensor | None, weight: Tensor, epsilon: float
) -> Tensor:
    x, width = x.contiguous(), len(weight)
    height, columns = x.numel() // width, 1 << (width - 1).bit_length()
    rows = max(_ELEMENTS_PER_PROGRAM // columns, 1)
    output = torch.empty_like(x)
    # Fused multiply-adds could fall differently on the rows of one program.
    _norm[(-(-height // rows),)](
        *(x, residual, weight, output, total, height, epsilon, width, rows, columns),
        enable_fp_fusion=False,
    )
    return output
