import torch
from torch import Tensor, nn

M = 4096
N = 4096
K = 4096


class Model(nn.Module):
    """A half-precision linear layer with a bias and GELU, accumulated in float32."""

    def forward(self, a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
        return nn.functional.gelu(nn.functional.linear(a, b, bias))


def get_inputs() -> list[Tensor]:
    a, b, bias = (torch.randn(size, dtype=torch.float16) for size in ((M, K), (N, K), (N,)))
    return [a, b / K**0.5, bias]
