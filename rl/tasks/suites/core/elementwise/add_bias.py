import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """Adds one vector to every row."""

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        return x + bias


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns), torch.randn(columns)]
