import torch
from torch import Tensor, nn

M = 4096
N = 4096
K = 4096


class Model(nn.Module):
    """A half-precision matrix product, accumulated in float32."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K, dtype=torch.float16), torch.randn(K, N, dtype=torch.float16)]
