import torch
from torch import Tensor, nn

M = 4096
N = 4096
K = 4096


class Model(nn.Module):
    """The product of a transposed matrix and a matrix."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a.T @ b


def get_inputs() -> list[Tensor]:
    return [torch.randn(K, M), torch.randn(K, N)]
