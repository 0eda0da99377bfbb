import torch
from torch import Tensor, nn

M = 16
N = 11008
K = 4096


class Model(nn.Module):
    """The gate and up projections of a Llama MLP on half-precision weights."""

    def forward(self, x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
        return nn.functional.silu(x @ gate) * (x @ up)


def get_inputs() -> list[Tensor]:
    weights = [torch.randn(K, N, dtype=torch.float16) / K**0.5 for _ in range(2)]
    return [torch.randn(M, K, dtype=torch.float16), *weights]
