import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The product of a matrix and a vector."""

    def forward(self, matrix: Tensor, vector: Tensor) -> Tensor:
        return matrix @ vector


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(columns)]
