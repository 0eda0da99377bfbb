import torch
from torch import Tensor, nn

rows = 4096
columns = 4096


class Model(nn.Module):
    """The smallest and the largest value of each row."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        low, high = torch.aminmax(x, dim=1)
        return low, high


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, columns)]
