import triton
import triton.language as tl
from torch import nn


@triton.jit
def attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    queries,
    keys,
    head_dim,
    group,
    scale,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
):
    head = tl.program_id(1)
    first_query = tl.program_id(0) * QUERIES
    query = first_query + tl.arange(0, QUERIES)[:, None]
    dim = tl.arange(0, DIM)[None, :]
    q_offsets = (head * queries + query) * head_dim + dim
    q_inside = (query < queries) & (dim < head_dim)
    q = tl.load(q_ptr + q_offsets, mask=q_inside, other=0.0)
    # A finite start keeps a tile with no visible key from giving inf - inf.
    peak = tl.full((QUERIES,), -1e38, tl.float32)
    total = tl.zeros((QUERIES,), tl.float32)
    mixed = tl.zeros((QUERIES, DIM), tl.float32)
    for start in range(0, keys, KEYS):
        key = start + tl.arange(0, KEYS)
        offsets = (head // group * keys + key[:, None]) * head_dim + dim
        inside = (key[:, None] < keys) & (dim < head_dim)
        k = tl.load(k_ptr + offsets, mask=inside, other=0.0)
        v = tl.load(v_ptr + offsets, mask=inside, other=0.0)
        seen = key[None, :] < keys
        scores = tl.where(seen, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, axis=1)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * decay[:, None])
        peak = new_peak
    tl.store(out_ptr + q_offsets, mixed / total[:, None], mask=q_inside)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        batch, heads, queries, head_dim = q.shape
        _, key_heads, keys, _ = k.shape
        out = q.new_empty(q.shape)
        attention_kernel[(triton.cdiv(queries, 64), batch * heads)](
            q.contiguous(),
            k.contiguous(),
            v.contiguous(),
            out,
            queries,
            keys,
            head_dim,
            heads // key_heads,
            head_dim**-0.5,
            QUERIES=64,
            KEYS=64,
            DIM=max(16, triton.next_power_of_2(head_dim)),
        )
        return out
