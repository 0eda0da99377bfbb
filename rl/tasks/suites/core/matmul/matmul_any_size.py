import torch
from torch import Tensor, nn

M = 4095
N = 2049
K = 1031


class Model(nn.Module):
    """The product of two matrices whose sizes no tile divides."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K), torch.randn(K, N)]
