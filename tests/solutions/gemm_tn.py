import triton
import triton.language as tl
from torch import nn


@triton.jit
def gemm_kernel(
    a_ptr,
    b_ptr,
    out_ptr,
    M,
    N,
    K,
    a_m,
    a_k,
    b_k,
    b_n,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    BAND: tl.constexpr,
):
    # Programs that run together walk down a band of rows, so that they share operands in L2.
    band_size = BAND * tl.cdiv(N, TILE)
    first_tile = tl.program_id(0) // band_size * BAND
    band_height = tl.minimum(tl.cdiv(M, TILE) - first_tile, BAND)
    place = tl.program_id(0) % band_size
    m = (first_tile + place % band_height) * TILE + tl.arange(0, TILE)[:, None]
    n = place // band_height * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        a = tl.load(a_ptr + m * a_m + k[None, :] * a_k, mask=(m < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * b_k + n * b_n, mask=(k[:, None] < K) & (n < N), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(out_ptr + m * N + n, total, mask=(m < M) & (n < N))


class ModelNew(nn.Module):
    def forward(self, a, b):
        b = b.T
        (M, K), N = a.shape, b.shape[1]
        out = a.new_empty(M, N)
        grid = (triton.cdiv(M, 128) * triton.cdiv(N, 128),)
        gemm_kernel[grid](
            a, b, out, M, N, K, *a.stride(), *b.stride(), TILE=128, DEPTH=64, BAND=8, num_warps=8
        )
        return out
