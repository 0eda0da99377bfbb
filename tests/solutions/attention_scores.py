import triton
import triton.language as tl
from torch import nn


@triton.jit
def scores_kernel(
    q_ptr, k_ptr, out_ptr, length, head_dim, scale, TILE: tl.constexpr, DIM: tl.constexpr
):
    first = tl.program_id(2) * length
    query = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    key = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    dim = tl.arange(0, DIM)
    q_inside = (query < length) & (dim[None, :] < head_dim)
    k_inside = (key < length) & (dim[:, None] < head_dim)
    q = tl.load(q_ptr + (first + query) * head_dim + dim[None, :], mask=q_inside, other=0.0)
    k = tl.load(k_ptr + (first + key) * head_dim + dim[:, None], mask=k_inside, other=0.0)
    inside = (query < length) & (key < length)
    tl.store(out_ptr + (first + query) * length + key, tl.dot(q, k) * scale, mask=inside)


class ModelNew(nn.Module):
    def forward(self, q, k):
        batch, heads, length, head_dim = q.shape
        out = q.new_empty(batch, heads, length, length)
        tiles = triton.cdiv(length, 64)
        scores_kernel[(tiles, tiles, batch * heads)](
            q.contiguous(),
            k.contiguous(),
            out,
            length,
            head_dim,
            head_dim**-0.5,
            TILE=64,
            DIM=max(16, triton.next_power_of_2(head_dim)),
        )
        return out
