import triton
import triton.language as tl
from torch import nn


@triton.jit
def gated_rms_norm_kernel(x_ptr, gate_ptr, weight_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    lanes = tl.arange(0, BLOCK)
    inside = lanes < columns
    offsets = row * columns + lanes
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    gate = tl.load(gate_ptr + offsets, mask=inside, other=0.0)
    weight = tl.load(weight_ptr + lanes, mask=inside, other=0.0)
    x *= gate * tl.sigmoid(gate)
    out = x * tl.rsqrt(tl.sum(x * x, axis=0) / columns + 1e-6) * weight
    tl.store(out_ptr + offsets, out, mask=inside)


class ModelNew(nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.norm = nn.RMSNorm(columns, eps=1e-6)

    def forward(self, x, gate):
        columns = x.shape[-1]
        out = x.new_empty(x.shape)
        block = triton.next_power_of_2(columns)
        gated_rms_norm_kernel[(x.numel() // columns,)](
            x.contiguous(),
            gate.contiguous(),
            self.norm.weight,
            out,
            columns,
            BLOCK=block,
            num_warps=8,
        )
        return out
