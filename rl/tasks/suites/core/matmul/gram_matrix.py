import torch
from torch import Tensor, nn

M = 4096
K = 2048


class Model(nn.Module):
    """The dot product of every pair of rows."""

    def forward(self, x: Tensor) -> Tensor:
        return x @ x.T


def get_inputs() -> list[Tensor]:
    return [torch.randn(M, K)]
