import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The product of a vector and a matrix."""

    def forward(self, vector: Tensor, matrix: Tensor) -> Tensor:
        return vector @ matrix


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows), torch.randn(rows, columns)]
