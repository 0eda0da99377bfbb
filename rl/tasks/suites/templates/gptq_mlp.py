import torch
from torch import Tensor, nn

M = 16
N = 11008
K = 4096
group_size = 128


def dequantize(qweight: Tensor, qzeros: Tensor, scales: Tensor) -> Tensor:
    """GPTQ's layout: eight 4-bit values in each int32, lowest bits first.

    qweight [K / 8, N] is packed along K. qzeros [groups, N / 8] is packed along N and holds
    each zero point minus one. scales is [groups, N]; a group is a run of consecutive rows.
    """
    shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=qweight.device)
    groups, columns = scales.shape
    values = (qweight[:, None, :] >> shifts[:, None]) & 15
    zeros = ((qzeros[:, :, None] >> shifts) & 15) + 1
    centered = values.reshape(groups, -1, columns) - zeros.reshape(groups, 1, columns)
    return (centered.to(scales.dtype) * scales[:, None, :]).reshape(-1, columns)


class Model(nn.Module):
    """The gate and up projections of a Llama MLP on 4-bit weights, accumulated in float32."""

    def forward(
        self,
        x: Tensor,
        gate_qweight: Tensor,
        gate_qzeros: Tensor,
        gate_scales: Tensor,
        up_qweight: Tensor,
        up_qzeros: Tensor,
        up_scales: Tensor,
    ) -> Tensor:
        gate = x @ dequantize(gate_qweight, gate_qzeros, gate_scales)
        up = x @ dequantize(up_qweight, up_qzeros, up_scales)
        return nn.functional.silu(gate) * up


def quantized_weight() -> list[Tensor]:
    groups = K // group_size
    qweight = torch.randint(-(2**31), 2**31, (K // 8, N), dtype=torch.int32)
    qzeros = torch.randint(-(2**31), 2**31, (groups, N // 8), dtype=torch.int32)
    scales = (torch.rand(groups, N) + 0.5) / (6 * K**0.5)
    return [qweight, qzeros, scales.half()]


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K, dtype=torch.float16), *quantized_weight(), *quantized_weight()]
