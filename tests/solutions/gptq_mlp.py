import triton
import triton.language as tl
from torch import nn


@triton.jit
def weight_tile(qweight_ptr, qzeros_ptr, scales_ptr, start, n, N, group_size, DEPTH: tl.constexpr):
    """DEPTH divides the group size, so the tile has one scale and zero point a column."""
    k = start + tl.arange(0, DEPTH)[:, None]
    group = start // group_size
    words = tl.load(qweight_ptr + k // 8 * N + n, mask=n < N, other=0)
    zero_words = tl.load(qzeros_ptr + group * (N // 8) + n // 8, mask=n < N, other=0)
    scales = tl.load(scales_ptr + group * N + n, mask=n < N, other=0.0)
    values = (words >> (k % 8 * 4)) & 15
    zeros = ((zero_words >> (n % 8 * 4)) & 15) + 1
    return (values - zeros).to(scales.dtype) * scales


@triton.jit
def gptq_mlp_kernel(
    x_ptr,
    gate_qweight_ptr,
    gate_qzeros_ptr,
    gate_scales_ptr,
    up_qweight_ptr,
    up_qzeros_ptr,
    up_scales_ptr,
    out_ptr,
    M,
    N,
    K,
    group_size,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    m = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    n = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    gate = tl.zeros((ROWS, COLUMNS), tl.float32)
    up = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, K, DEPTH):
        x = tl.load(x_ptr + m * K + start + tl.arange(0, DEPTH)[None, :], mask=m < M, other=0.0)
        weight = weight_tile(
            gate_qweight_ptr, gate_qzeros_ptr, gate_scales_ptr, start, n, N, group_size, DEPTH
        )
        gate = tl.dot(x, weight, gate)
        weight = weight_tile(
            up_qweight_ptr, up_qzeros_ptr, up_scales_ptr, start, n, N, group_size, DEPTH
        )
        up = tl.dot(x, weight, up)
    tl.store(out_ptr + m * N + n, gate * tl.sigmoid(gate) * up, mask=(m < M) & (n < N))


class ModelNew(nn.Module):
    def forward(self, x, gate_qweight, gate_qzeros, gate_scales, up_qweight, up_qzeros, up_scales):
        (M, K), (groups, N) = x.shape, gate_scales.shape
        operands = [
            each.contiguous()
            for each in (
                x,
                gate_qweight,
                gate_qzeros,
                gate_scales,
                up_qweight,
                up_qzeros,
                up_scales,
            )
        ]
        out = x.new_empty(M, N)
        rows = 16 if M <= 16 else 64
        grid = (triton.cdiv(M, rows), triton.cdiv(N, 64))
        gptq_mlp_kernel[grid](
            *operands, out, M, N, K, K // groups, ROWS=rows, COLUMNS=64, DEPTH=128
        )
        return out
