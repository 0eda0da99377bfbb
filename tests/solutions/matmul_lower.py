import triton
import triton.language as tl
from torch import nn


@triton.jit
def matmul_lower_kernel(
    a_ptr, b_ptr, out_ptr, M, N, K, a_m, a_k, b_k, b_n, TILE: tl.constexpr, DEPTH: tl.constexpr
):
    m = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    n = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        a = tl.load(a_ptr + m * a_m + k[None, :] * a_k, mask=(m < M) & (k[None, :] < K), other=0.0)
        b_offsets = k[:, None] * b_k + n * b_n
        b_inside = (k[:, None] < K) & (n < N)
        total = tl.dot(a, tl.load(b_ptr + b_offsets, mask=b_inside, other=0.0), total)
    inside = (m < M) & (n < N)
    total = tl.where(n <= m, total, 0.0)
    tl.store(out_ptr + m * N + n, total, mask=inside)


def matmul_lower(a, b):
    (M, K), N = a.shape, b.shape[1]
    out = a.new_empty(M, N)
    grid = (triton.cdiv(M, 64), triton.cdiv(N, 64))
    matmul_lower_kernel[grid](a, b, out, M, N, K, *a.stride(), *b.stride(), TILE=64, DEPTH=32)
    return out


class ModelNew(nn.Module):
    def forward(self, a, b):
        return matmul_lower(a, b)
