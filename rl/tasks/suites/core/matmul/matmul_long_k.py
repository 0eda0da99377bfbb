import torch
from torch import Tensor, nn

M = 256
N = 256
K = 65536


class Model(nn.Module):
    """A small product with a very long inner dimension."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K), torch.randn(K, N)]
